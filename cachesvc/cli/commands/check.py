"""`cachesvc check`: exits 2 for a mistake in the configuration, and 1 if the cluster cannot serve it."""

import asyncio
import json
import sys
from argparse import Namespace

from cachesvc.cli.options import connect, required_config
from cachesvc.cli.output import printable
from cachesvc.config.errors import ConfigError, did_you_mean
from cachesvc.config.queues import ChildConfig
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.informers.cache import NAMESPACES, check_can_own, check_cluster_scoped
from cachesvc.kube import MalformedError, Resource, Scope
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.openapi import ResourceSchema
from cachesvc.kube.resources import ResourceInfo
from cachesvc.kube.wire import parse_envelope
from cachesvc.queues.lease import Lease, LeaseClient
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.discovery import Discovery, NotServedError, check_cacheable
from cachesvc.upstream.errors import ApiError, UnreachableError
from cachesvc.upstream.listwatch import ListWatch

_TIMEOUT = 15.0
_MEMBERS_AT_ONCE = 8
_OK, _CLUSTER_PROBLEM, _MISTAKE = 0, 1, 2


def run(args: Namespace) -> int:
    config = required_config(args)
    print("ok       the configuration is valid")
    if args.offline:
        return _OK
    try:
        return asyncio.run(_check_all(args, config))
    except UnreachableError as error:
        print(f"cachesvc: {error}. Pass --offline to check the configuration alone.", file=sys.stderr)
        return _CLUSTER_PROBLEM


async def _check_all(args: Namespace, config: Config) -> int:
    async with connect(args) as upstream:
        results = [await _check_entry(upstream, entry, _paths_of(entry, config)) for entry in config.entries]
        leases = (
            queue.lease.within(upstream.credentials.namespace) for queue in config.queues if queue.lease
        )
        results += [await _check_lease(LeaseClient(upstream, name)) for name in dict.fromkeys(leases)]
    return max(results, default=_OK)


def _paths_of(entry: ResourceConfig, config: Config) -> list[tuple[str, str]]:
    """Those that are read from its objects, each with the key that names it."""
    watches = (each for queue in config.queues if queue.reconciled == entry for each in queue.watches)
    references = [("referencedBy", each.referenced_by) for each in watches if each.referenced_by]
    return [*(("indexes", path) for path in entry.indexes), *references]


async def _check_entry(upstream: Upstream, entry: ResourceConfig, paths: list[tuple[str, str]]) -> int:
    def report(subject: object, problem: Exception, is_mistake: bool) -> int:
        print(printable(f"{'optional' if entry.optional else 'FAILED':<8} {subject}: {problem}"))
        return _OK if entry.optional else _MISTAKE if is_mistake else _CLUSTER_PROBLEM

    try:
        info = await Discovery(upstream).resolve(entry.resource)
    except (NotServedError, ApiError, MalformedError) as error:
        return report(
            entry.resource, error, isinstance(error, NotServedError) and not entry.resource.may_come_later
        )
    worst, entry = _OK, entry.for_resource(info.namespaced)
    if not info.namespaced:
        try:
            check_cluster_scoped(entry, info.resource)
            if isinstance(entry, ChildConfig) and entry.owner:
                owner = (await Discovery(upstream).resolve_all([entry.owner])).get(entry.owner)
                check_can_own(owner, info)
        except ConfigError as error:
            print(printable(f"FAILED   {error}"))  # `serve` refuses it even if it is optional.
            return _MISTAKE
    if entry.namespace_selector is not None:
        try:
            await _check_members(upstream, entry, info.resource)
        except (ApiError, MalformedError) as error:
            worst = report(f"the namespaces of {info.resource}", error, False)
    for scope in entry.scopes(info.resource):
        try:
            check_cacheable(info, scope.selector.namespace)
            await _list_and_watch(upstream, scope)
            print(printable(f"ok       {scope} can be listed and watched"))
        except (NotServedError, ApiError, MalformedError) as error:
            worst = max(
                worst, report(scope, error, not isinstance(error, ApiError) or error.status.code == 400)
            )
    for problem in await _missing_paths(upstream, info, paths) if paths else ():
        worst = max(worst, report(info.resource, ConfigError(problem), True))
    return worst


async def _missing_paths(upstream: Upstream, info: ResourceInfo, paths: list[tuple[str, str]]) -> list[str]:
    """A misspelt path matches nothing, and nothing else would say so."""
    try:
        document = await upstream.fetch(Purpose.INFORMER, f"/openapi/v3{info.resource.root}", JSON, _TIMEOUT)
        schema = ResourceSchema(json.loads(document), info)
    except (ApiError, ValueError, LookupError):
        print(printable(f"skipped  the paths of {info.resource}: the apiserver shows no schema for it"))
        return []
    return [
        f"its schema has no {lack[0]}, so `{key}: {path}` matches nothing{did_you_mean(*lack)}"
        for key, path in paths
        if (lack := schema.lacks(path))
    ]


async def _check_members(upstream: Upstream, entry: ResourceConfig, resource: Resource) -> None:
    """A selected member that is refused fails nothing, since the sidecar becomes ready without it."""
    await _list_and_watch(upstream, NAMESPACES)
    selector = NAMESPACES.selector._replace(labels=parse_labels(entry.namespace_selector or ""))
    pages = ListWatch(upstream, NAMESPACES).pages(Purpose.INFORMER, selector, metadata_only=True)
    names = [parse_envelope(bytes(item)).metadata.name async for page in pages for item in page.items or ()]
    scopes = [it for name in names if name not in entry.namespaces and (it := entry.scope_in(resource, name))]
    print(printable(f"ok       {resource} follows {len(scopes)} namespaces by {selector.label_text!r}"))
    slots = asyncio.Semaphore(_MEMBERS_AT_ONCE)

    async def verdict(scope: Scope) -> str:
        try:
            async with slots:
                await _list_and_watch(upstream, scope)
        except (ApiError, MalformedError) as error:
            return f"refused  {scope}: {error}"
        return f"ok       {scope} can be listed and watched"

    for line in await asyncio.gather(*map(verdict, scopes)):
        print(printable(line))


async def _list_and_watch(upstream: Upstream, scope: Scope) -> None:
    """Really asks, which an access review would not prove for selectors or aggregated APIs."""
    listwatch = ListWatch(upstream, scope)
    async with listwatch.watch((await listwatch.probe(_TIMEOUT)).version, _TIMEOUT):
        pass


async def _check_lease(client: LeaseClient) -> int:
    """By dry runs, so that a holder is not disturbed."""
    try:
        lease = await client.get()
        for attempt, exists in ((Lease.blank(client.name), False), (lease, True)):
            try:
                await client.write(attempt.held_by("cachesvc check"), exists, dry_run=True)
            except ApiError as error:
                # A conflict comes only after authorization.
                if error.status.code != 409:
                    raise
    except (ApiError, MalformedError) as error:
        print(printable(f"FAILED   the Lease {client.name}: {error}"))
        return _CLUSTER_PROBLEM
    print(f"ok       the Lease {client.name} can be read, created and updated")
    return _OK

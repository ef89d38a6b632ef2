"""`cachesvc rbac`."""

import asyncio
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import yaml

from cachesvc.cli.options import connect, required_config
from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config, QueueConfig, ResourceConfig
from cachesvc.kube import MalformedError, Selector
from cachesvc.kube.fields import parse_fields
from cachesvc.kube.resources import DNS_LABEL, DNS_SUBDOMAIN, ResourceInfo, ResourceName
from cachesvc.queues.lease import LEASES
from cachesvc.queues.writing.events import EVENTS
from cachesvc.upstream.discovery import Discovery
from cachesvc.upstream.errors import UpstreamError

_API_GROUP = "rbac.authorization.k8s.io"
# Informers list and watch. A GET that the cache cannot answer is forwarded with the same credentials.
_VERBS = ("get", "list", "watch")
# In place of a namespace: whichever a `namespaceSelector` selects.
_EACH_TENANT = "<tenant>"


class _Grant(NamedTuple):
    namespace: str
    group: str
    plural: str
    name: str = ""
    verbs: tuple[str, ...] = _VERBS

    def includes(self, other: "_Grant") -> bool:
        same_use = (self.group, self.plural, self.verbs) == (other.group, other.plural, other.verbs)
        return same_use and self.namespace in ("", other.namespace) and self.name in ("", other.name)


def run(args: Namespace) -> int:
    namespace, _, account = args.service_account.partition("/")
    if not (DNS_LABEL.fullmatch(namespace) and DNS_SUBDOMAIN.fullmatch(account)):
        raise ConfigError(
            f"--service-account: {args.service_account!r} is not NAMESPACE/NAME, like default/my-operator"
        )
    config = required_config(args)
    grants = {*_resource_grants(args, config), *_lease_grants(config, namespace)}
    least = [each for each in grants if not any(other != each and other.includes(each) for other in grants)]
    print(yaml.safe_dump_all(_manifests(least, namespace, account), sort_keys=False), end="")

    if any(each.namespace == _EACH_TENANT for each in least):
        role = f"{_role_name(namespace, account)}:tenant"
        binding = f"{role} --clusterrole {role} --serviceaccount {namespace}:{account}"
        _note(f"in each tenant, run: kubectl -n TENANT create rolebinding {binding}")
    if wildcards := [pattern for pattern in config.on_demand if _is_wildcard(pattern)]:
        _note(f"nothing is granted for {', '.join(wildcards)} under onDemand; add roles for what matches")
    if any(queue.writes for queue in config.queues):
        _note("a worker's own writes, and its reads of other resources, need further roles")
    elif config.allow_writes:
        _note("writes, and reads of other resources, need the controller's own roles as well")
    return 0


def _resource_grants(args: Namespace, config: Config) -> Iterator[_Grant]:
    names = [entry.resource for entry in config.entries]
    for name in names:
        if name.in_full and not name.name.endswith("s"):
            _note(f"{name} is granted as written, and RBAC takes only a resource's plural name")
    patterns = [each.partition(".") for each in config.on_demand if not _is_wildcard(each)]
    on_demand = [
        ResourceConfig.model_construct(resource=ResourceName(plural, group)).with_defaults(config.defaults)
        for plural, _, group in patterns
    ]
    partial = [name for name in names if not name.in_full]
    ambiguous = [name for name in names if name.in_full and name.other_reading]
    # Only a cluster knows which resources the namespaces under `defaults` pass by.
    unplaced = [each.resource for each in (*config.entries, *on_demand) if each.depends_on_being_namespaced]
    served = asyncio.run(_discover(args, partial, ambiguous + unplaced))
    for name in ambiguous:
        if name not in served:
            _note(f"no cluster confirms {name}, so it is granted as {name.best_guess}")
    for entries in (config.entries, on_demand):
        unknown = (
            it.resource for it in entries if it.depends_on_being_namespaced and it.resource not in served
        )
        if spelt := ", ".join(map(str, dict.fromkeys(unknown))):
            _note(f'no cluster confirms {spelt}; give each that is cluster-scoped namespaces: ["*"]')

    def placed(entry: ResourceConfig) -> ResourceConfig:
        return entry.for_resource(entry.resource not in served or served[entry.resource].namespaced)

    def reads_of(entry: ResourceConfig) -> Iterator[_Grant]:
        name, entry = entry.resource, placed(entry)
        resource = (
            served[name].resource if name in served and name in partial + ambiguous else name.best_guess
        )
        only_name = Selector(fields=parse_fields(entry.field_selector)).only_name
        namespaces = [scope.selector.namespace for scope in entry.scopes(resource)]
        for namespace in namespaces + [_EACH_TENANT] * (entry.namespace_selector is not None):
            yield _Grant(namespace, resource.group, resource.plural, only_name)

    for entry in (*config.entries, *on_demand):
        yield from reads_of(entry)
        if placed(entry).namespace_selector is not None:
            yield _Grant("", "", "namespaces")
    for queue in config.queues:
        for read in (each for child in queue.children or () for each in reads_of(child)):
            # An apply that creates needs `create` too.
            yield read._replace(verbs=("create", "patch", "delete"))
        for read in reads_of(queue.reconciled) if queue.writes else ():
            yield from _grants_on_owner(queue, read)


async def _discover(
    args: Namespace, needed: Sequence[ResourceName], helpful: Sequence[ResourceName]
) -> dict[ResourceName, ResourceInfo]:
    """Leaves out those of `helpful` that no cluster confirms."""
    if not (needed or helpful):
        return {}
    try:
        async with connect(args) as upstream:
            discovery = Discovery(upstream)
            served = {name: await discovery.resolve(name) for name in needed}
            answers = await discovery.resolve_all(helpful)
    except (ConfigError, UpstreamError, MalformedError) as error:
        if not needed:
            return {}
        cure = f"spell {', '.join(map(str, needed))} in full, like apps/v1/deployments, to need no cluster"
        raise ConfigError(f"{error}\n{cure}") from None
    return served | {name: info for name, info in answers.items() if isinstance(info, ResourceInfo)}


def _grants_on_owner(queue: QueueConfig, read: _Grant) -> Iterator[_Grant]:
    yield _Grant(read.namespace, EVENTS.group, EVENTS.plural, verbs=("create", "patch"))
    if queue.finalizer:
        yield read._replace(verbs=("patch",))
    if queue.children is not None:
        yield read._replace(plural=f"{read.plural}/status", verbs=("patch",))
    if queue.children:
        # For blockOwnerDeletion, where the OwnerReferencesPermissionEnforcement plugin is on.
        yield read._replace(plural=f"{read.plural}/finalizers", verbs=("update",))


def _lease_grants(config: Config, own_namespace: str) -> Iterator[_Grant]:
    for lease in (queue.lease.within(own_namespace) for queue in config.queues if queue.lease):
        yield _Grant(lease.namespace, LEASES.group, LEASES.plural, lease.name, ("get", "update"))
        # RBAC cannot limit a create to one name.
        yield _Grant(lease.namespace, LEASES.group, LEASES.plural, "", ("create",))


def _manifests(grants: Iterable[_Grant], account_namespace: str, account: str) -> Iterator[dict[str, object]]:
    rules: dict[str, list[dict[str, list[str]]]] = defaultdict(list)
    for grant in sorted(grants):
        named = {"resourceNames": [grant.name]} if grant.name else {}
        rules[grant.namespace].append(
            {"apiGroups": [grant.group], "resources": [grant.plural], **named, "verbs": [*grant.verbs]}
        )
    name, version = _role_name(account_namespace, account), f"{_API_GROUP}/v1"
    if tenant_rules := rules.pop(_EACH_TENANT, None):
        metadata = {"name": f"{name}:tenant"}
        yield {"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": tenant_rules}
    for namespace, its_rules in rules.items():
        kind = "Role" if namespace else "ClusterRole"
        metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
        yield {"apiVersion": version, "kind": kind, "metadata": metadata, "rules": its_rules}
        yield {
            "apiVersion": version,
            "kind": f"{kind}Binding",
            "metadata": metadata,
            "roleRef": {"apiGroup": _API_GROUP, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": account_namespace}],
        }


def _role_name(account_namespace: str, account: str) -> str:
    return f"cachesvc:{account_namespace}:{account}"


def _is_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _note(text: str) -> None:
    print(f"cachesvc: note: {text}", file=sys.stderr)

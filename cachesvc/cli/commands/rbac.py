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
from cachesvc.kube.resources import DNS_LABEL, DNS_SUBDOMAIN, Resource, ResourceInfo, ResourceName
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
    names = [entry.resource for entry in config.entries]
    for name in names:
        if name.in_full and not name.name.endswith("s"):
            _note(f"{name} is granted as written, and RBAC takes only a resource's plural name")
    resolved, placed = _resolved_names(args, names), _placed(args, config.entries)
    grants = set(_grants(placed, resolved))
    as_placed = dict(zip(map(id, config.entries), placed, strict=True))
    for queue in config.queues:
        children = [as_placed[id(each)] for each in queue.children or ()]
        grants.update(_writing_grants(queue, as_placed[id(queue.reconciled)], children, resolved))
    grants |= {*_on_demand_grants(args, config), *_lease_grants(config, namespace)}
    least = [each for each in grants if not any(other != each and other.includes(each) for other in grants)]
    print(yaml.safe_dump_all(_manifests(least, namespace, account), sort_keys=False), end="")

    if any(each.namespace == _EACH_TENANT for each in least):
        role = f"{_role_name(namespace, account)}:tenant"
        binding = f"{role} --clusterrole {role} --serviceaccount {namespace}:{account}"
        _note(f"in each tenant, run: kubectl -n TENANT create rolebinding {binding}")
    if wildcards := [pattern for pattern in config.on_demand if _is_wildcard(pattern)]:
        _note(f"nothing is granted for {', '.join(wildcards)} under onDemand; add roles for what matches")
    if any(queue.children is not None or queue.finalizer for queue in config.queues):
        _note("a worker's own writes, and its reads of other resources, need further roles")
    elif config.allow_writes:
        _note("writes, and reads of other resources, need the controller's own roles as well")
    return 0


def _resolved_names(args: Namespace, names: Sequence[ResourceName]) -> dict[ResourceName, Resource]:
    partial = [name for name in names if not name.in_full]
    resolved = asyncio.run(_resolve(args, partial)) if partial else {}
    if ambiguous := [name for name in names if name.in_full and name.other_reading]:
        resolved |= {name: info.resource for name, info in _served(args, ambiguous).items()}
    for name in ambiguous:
        if name not in resolved:
            _note(f"no cluster confirms {name}, so it is granted as {name.best_guess}")
    return resolved


def _placed(args: Namespace, entries: Sequence[ResourceConfig]) -> list[ResourceConfig]:
    """Only a cluster knows which resources the namespaces under `defaults` pass by."""
    names = list(dict.fromkeys(entry.resource for entry in entries if entry.depends_on_being_namespaced))
    served = _served(args, names) if names else {}
    if unknown := ", ".join(str(name) for name in names if name not in served):
        _note(f'no cluster confirms {unknown}; give each that is cluster-scoped namespaces: ["*"]')
    return [it.for_resource(it.resource not in served or served[it.resource].namespaced) for it in entries]


def _served(args: Namespace, names: Sequence[ResourceName]) -> dict[ResourceName, ResourceInfo]:
    """Empty if there is no cluster to ask."""

    async def ask() -> dict[ResourceName, ResourceInfo]:
        async with connect(args) as upstream:
            answers = await Discovery(upstream).resolve_all(names)
        return {name: info for name, info in answers.items() if isinstance(info, ResourceInfo)}

    try:
        return asyncio.run(ask())
    except ConfigError:
        return {}


async def _resolve(args: Namespace, names: Sequence[ResourceName]) -> dict[ResourceName, Resource]:
    try:
        async with connect(args) as upstream:
            return {name: (await Discovery(upstream).resolve(name)).resource for name in names}
    except (ConfigError, UpstreamError, MalformedError) as error:
        spelt = ", ".join(map(str, names))
        raise ConfigError(
            f"{error}\nspell {spelt} in full, like apps/v1/deployments, to need no cluster"
        ) from None


def _grants(entries: Iterable[ResourceConfig], resolved: dict[ResourceName, Resource]) -> Iterator[_Grant]:
    for entry in entries:
        resource = resolved.get(entry.resource, entry.resource.best_guess)
        name = Selector(fields=parse_fields(entry.field_selector)).only_name
        namespaces = [scope.selector.namespace for scope in entry.scopes(resource)]
        if entry.namespace_selector is not None:
            namespaces.append(_EACH_TENANT)
            yield _Grant("", "", "namespaces")
        yield from (_Grant(each, resource.group, resource.plural, name) for each in namespaces)


def _writing_grants(
    queue: QueueConfig,
    owner: ResourceConfig,
    children: Iterable[ResourceConfig],
    resolved: dict[ResourceName, Resource],
) -> Iterator[_Grant]:
    def reads_of(entry: ResourceConfig) -> Iterator[_Grant]:
        """Without those of Namespaces that a `namespaceSelector` needs."""
        return (it for it in _grants([entry], resolved) if it.namespace or entry.namespace_selector is None)

    for read in (each for child in children for each in reads_of(child)):
        # An apply that creates needs `create` too.
        yield read._replace(verbs=("create", "patch", "delete"))
    for read in reads_of(owner) if queue.children is not None or queue.finalizer else ():
        yield _Grant(read.namespace, EVENTS.group, EVENTS.plural, verbs=("create", "patch"))
        if queue.finalizer:
            yield read._replace(verbs=("patch",))
        if queue.children is not None:
            yield read._replace(plural=f"{read.plural}/status", verbs=("patch",))
        if queue.children:
            # For blockOwnerDeletion, where the OwnerReferencesPermissionEnforcement plugin is on.
            yield read._replace(plural=f"{read.plural}/finalizers", verbs=("update",))


def _on_demand_grants(args: Namespace, config: Config) -> Iterator[_Grant]:
    names = [each.partition(".") for each in config.on_demand if not _is_wildcard(each)]
    entries = [
        ResourceConfig.model_construct(resource=ResourceName(plural, group)).with_defaults(config.defaults)
        for plural, _, group in names
    ]
    return _grants(_placed(args, entries), {})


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

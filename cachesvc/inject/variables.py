"""The variables by which a container finds the apiserver, and those that point it at the sidecar instead."""

from collections.abc import Callable, Mapping, Sequence

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import (
    ADDRESS_VARIABLES,
    CONTROLLER_PREFIX,
    NO_PROXY_VARIABLES,
    PROXY_VARIABLES,
    ROUTE_VARIABLES,
)
from cachesvc.inject.values import Fields, fields_at, items_at, named, not_named, switch_at, text_at

URL = "CACHESVC_URL"
LOOPBACK = "127.0.0.1"
_HOST, _PORT = ADDRESS_VARIABLES
_HTTPS_PORT = "KUBERNETES_SERVICE_PORT_HTTPS"
# For a `valueFrom`, to which only another variable can add.
_OWN = "CACHESVC_OWN_"
_OWN_NO_PROXY = tuple(_OWN + name for name in NO_PROXY_VARIABLES)

# From a kind and a name to the data of that ConfigMap or Secret. Empty if the stream does not show it.
DataOf = Callable[[str, str], Mapping[str, str]]


def uses_kubeconfig(container: Fields) -> bool:
    return any(map(_is_set, _last_of(container, "KUBECONFIG")))


def names_kubeconfig(container: Fields) -> bool:
    lists = (container.get("command"), container.get("args"))
    words = (word for each in lists if isinstance(each, list) for word in each if isinstance(word, str))
    flags = (word for word in words if word.lstrip("-").partition("=")[0] == "kubeconfig")
    return uses_kubeconfig(container) or any(flag[-1] != "=" for flag in flags)


def shared_address(containers: Sequence[Fields]) -> list[Fields]:
    """The variables that they have in place of the kubelet's."""
    addresses = [address for each in containers if (address := _last_of(each, *ADDRESS_VARIABLES))]
    if any(address != addresses[0] for address in addresses):
        raise ConfigError("its containers set KUBERNETES_SERVICE_HOST or _PORT differently; make them agree")
    return addresses[0] if addresses else []


def redirect(container: Fields, tls_port: int, plain_url: str | None, data_of: DataOf) -> None:
    values = {_HOST: LOOPBACK, _PORT: str(tls_port), _HTTPS_PORT: str(tls_port), URL: plain_url}
    ours = {name: variable(name, value) for name, value in values.items() if value}
    # First, because `$(NAME)` in a variable sees only those before it.
    container["env"] = [*ours.values(), *not_named(_exempting_loopback(container, data_of), *ours)]


def restore(container: Fields, sidecar: Fields) -> None:
    """Undoes `redirect`. A proxy's exemption stays, which does no harm."""
    urls = _last_of(sidecar, URL)
    others = not_named(items_at(container, "env"), _HOST, _PORT, _HTTPS_PORT)
    container["env"] = [*shared_address([sidecar]), *(each for each in others if each not in urls)]


def route_of(controller: Fields, address: list[Fields], data_of: DataOf) -> tuple[list[Fields], list[Fields]]:
    """The sidecar's `env` and `envFrom`. The pod may have no route to the kubelet's address."""
    its_proxy = _last_of(controller, *_OWN_NO_PROXY, *PROXY_VARIABLES, *NO_PROXY_VARIABLES)
    env = address + its_proxy if address else []
    for each in named(env, *ADDRESS_VARIABLES, *PROXY_VARIABLES):
        if "$(" in text_at(each, "value"):
            raise ConfigError(f"{each['name']} refers to a variable that the sidecar lacks; spell it out")
    sources = [each for each in items_at(controller, "envFrom") if _route_from(each, data_of)]
    # As in the controller, `env` beats `envFrom`.
    overrides = [_prefixed(each) for each in address + its_proxy if sources]
    return env + overrides, list(map(_for_sidecar, sources))


def _prefixed(variable: Fields) -> Fields:
    """So are the variables to which it refers."""
    prefixed = variable | {"name": CONTROLLER_PREFIX + text_at(variable, "name")}
    if value := text_at(variable, "value"):
        prefixed["value"] = value.replace("$(", f"$({CONTROLLER_PREFIX}")
    return prefixed


def _for_sidecar(source: Fields) -> Fields:
    """Optional, since an init container may make it. The prefix keeps PATH and the like from the sidecar."""
    references = {key: fields_at(source, key) for key in ("configMapRef", "secretRef")}
    optional = {key: each | {"optional": True} for key, each in references.items() if each}
    return {"prefix": CONTROLLER_PREFIX + text_at(source, "prefix"), **optional}


def _route_from(source: Fields, data_of: DataOf) -> dict[str, str | None]:
    """The variables of the route that it may set. Their values are None unless the stream shows them."""
    secret, prefix = fields_at(source, "secretRef"), text_at(source, "prefix")
    data = data_of(
        "Secret" if secret else "ConfigMap", text_at(secret or fields_at(source, "configMapRef"), "name")
    )
    keys = {name: name.removeprefix(prefix) for name in ROUTE_VARIABLES if name.startswith(prefix)}
    # An empty one is for someone else to fill.
    return {name: data.get(key) for name, key in keys.items() if key in data or not data}


def _exempting_loopback(container: Fields, data_of: DataOf) -> list[Fields]:
    """Its `env`. Go never sends loopback to a proxy, but curl and the clients of Python and Java do."""
    env = items_at(container, "env")
    offers = [
        offer for each in items_at(container, "envFrom") for offer in _route_from(each, data_of).items()
    ]
    inherited = {name: value for name, value in offers if value is not None}
    own = {text_at(each, "name"): each for each in env}
    values = inherited | {name: text_at(each, "value") for name, each in own.items()}
    # curl and Python honour `*` only on its own.
    if values.get("no_proxy", values.get("NO_PROXY")) == "*":
        return env
    widened = [
        it for each in env for it in (_widened(each) if each.get("name") in NO_PROXY_VARIABLES else [each])
    ]
    for name in NO_PROXY_VARIABLES:
        if name in inherited and name not in own and not _exempts_loopback(inherited[name]):
            widened.append(variable(name, f"$({name}),{LOOPBACK}"))
    if "no_proxy" in values:
        return widened
    if any(value is None and name not in ADDRESS_VARIABLES for name, value in offers):
        # The kubelet fills these in from `envFrom`, or leaves them as they are, which matches no host.
        # Only the lower-case name: curl and Python read that first, and Java's client rejects such text.
        return [*widened, variable("no_proxy", f"$(no_proxy),$(NO_PROXY),{LOOPBACK}")]
    has_proxy = any(_is_set(own[name]) if name in own else inherited.get(name) for name in PROXY_VARIABLES)
    if has_proxy and "NO_PROXY" not in values:
        return [*widened, *(variable(name, LOOPBACK) for name in NO_PROXY_VARIABLES)]
    return widened


def _widened(exemption: Fields) -> list[Fields]:
    name, value = text_at(exemption, "name"), text_at(exemption, "value")
    if source := fields_at(exemption, "valueFrom"):
        # If the key is absent, the kubelet leaves `$(…)` in the value, which Java's client rejects.
        if name == "NO_PROXY" and any(switch_at(fields_at(source, each), "optional") for each in source):
            raise ConfigError(
                f"takes NO_PROXY from an optional key, so {LOOPBACK} cannot be added; require it"
            )
        return [exemption | {"name": _OWN + name}, variable(name, f"$({_OWN}{name}),{LOOPBACK}")]
    if _exempts_loopback(value):
        return [exemption]
    return [variable(name, f"{value},{LOOPBACK}" if value else LOOPBACK)]


def _exempts_loopback(hosts: str) -> bool:
    return hosts.strip() == "*" or LOOPBACK in map(str.strip, hosts.split(","))


def _last_of(container: Fields, *names: str) -> list[Fields]:
    by_name = {text_at(each, "name"): each for each in items_at(container, "env")}
    return [by_name[name] for name in names if name in by_name]


def _is_set(variable: Fields) -> bool:
    return bool(text_at(variable, "value") or fields_at(variable, "valueFrom"))


def variable(name: str, value: str) -> Fields:
    return {"name": name, "value": value}

"""The variables by which a container finds the apiserver, and those that point it at the sidecar instead."""

from collections.abc import Callable, Mapping, Sequence

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import ADDRESS_VARIABLES, CONTROLLER_PREFIX, NO_PROXY_VARIABLES, PROXY_VARIABLES
from cachesvc.inject.values import (
    Fields,
    fields_at,
    fields_of,
    items_at,
    named,
    not_named,
    switch_at,
    text_at,
    value_of,
)

URL = "CACHESVC_URL"
_HOST, _PORT = ADDRESS_VARIABLES
_HTTPS_PORT = "KUBERNETES_SERVICE_PORT_HTTPS"
_LOOPBACK = "127.0.0.1"
# For a `valueFrom`, to which only another variable can add.
_OWN = "CACHESVC_OWN_"
_OWN_NO_PROXY = tuple(_OWN + name for name in NO_PROXY_VARIABLES)

# From a kind and a name to the data of that ConfigMap or Secret. None if it is not in the stream.
DataOf = Callable[[str, str], Mapping[str, str] | None]


def own_address(container: Fields) -> list[Fields]:
    """The variables that it has in place of the kubelet's."""
    return _last_of(container, *ADDRESS_VARIABLES)


def uses_kubeconfig(container: Fields) -> bool:
    return any(map(_is_set, _last_of(container, "KUBECONFIG")))


def has_kubeconfig_flag(container: Fields) -> bool:
    lists = (container.get("command"), container.get("args"))
    words = (word for each in lists if isinstance(each, list) for word in each if isinstance(word, str))
    return any(word.lstrip("-").partition("=")[0] == "kubeconfig" and word[-1] != "=" for word in words)


def redirect(container: Fields, tls_port: int, plain_url: str | None, data_of: DataOf) -> None:
    values = {_HOST: _LOOPBACK, _PORT: str(tls_port), _HTTPS_PORT: str(tls_port), URL: plain_url}
    # First, because `$(NAME)` in a variable sees only those before it.
    ours = [_variable(name, value) for name, value in values.items() if value]
    others = not_named(items_at(container, "env"), *(text_at(each, "name") for each in ours))
    container["env"] = [*ours, *others]
    _exempt_loopback(container, data_of)


def restore(container: Fields, sidecar: Fields) -> None:
    """Undoes `redirect`. A proxy's exemption stays, which does no harm."""
    urls = _last_of(sidecar, URL)
    others = not_named(items_at(container, "env"), _HOST, _PORT, _HTTPS_PORT)
    container["env"] = [*own_address(sidecar), *(each for each in others if each not in urls)]


def shared_address(containers: Sequence[Fields]) -> list[Fields]:
    addresses = [address for address in map(own_address, containers) if address]
    if any(address != addresses[0] for address in addresses):
        raise ConfigError("its containers set KUBERNETES_SERVICE_HOST or _PORT differently; make them agree")
    return addresses[0] if addresses else []


def route_of(controller: Fields, address: list[Fields], data_of: DataOf) -> Fields:
    """The sidecar's `env` and `envFrom`. The pod may have no route to the kubelet's address."""
    its_proxy = _last_of(controller, *_OWN_NO_PROXY, *PROXY_VARIABLES, *NO_PROXY_VARIABLES)
    proxy = its_proxy if address else []
    for variable in (*address, *named(proxy, *PROXY_VARIABLES)):
        if "$(" in text_at(variable, "value"):
            raise ConfigError(f"{variable['name']} refers to a variable that the sidecar lacks; spell it out")
    wanted = (*ADDRESS_VARIABLES, *PROXY_VARIABLES, *NO_PROXY_VARIABLES)
    sources = _sources_that_may_set(controller, wanted, data_of)
    # As in the controller, `env` beats `envFrom`.
    overrides = [_prefixed(each) for each in (*address, *its_proxy) if sources]
    return fields_of({"env": [*address, *proxy, *overrides], "envFrom": list(map(_for_sidecar, sources))})


def _prefixed(variable: Fields) -> dict[str, object]:
    """So are the variables to which it refers."""
    prefixed: dict[str, object] = {**variable, "name": CONTROLLER_PREFIX + text_at(variable, "name")}
    if value := text_at(variable, "value"):
        prefixed["value"] = value.replace("$(", f"$({CONTROLLER_PREFIX}")
    return prefixed


def _for_sidecar(source: Fields) -> dict[str, object]:
    """Optional, since an init container may make it. The prefix keeps PATH and the like from the sidecar."""
    references = {key: fields_at(source, key) for key in ("configMapRef", "secretRef")}
    optional = {key: {**each, "optional": True} for key, each in references.items() if each}
    return {"prefix": CONTROLLER_PREFIX + text_at(source, "prefix"), **optional}


def _sources_that_may_set(container: Fields, names: Sequence[str], data_of: DataOf) -> list[Fields]:
    def may_set(source: Fields) -> bool:
        prefix = text_at(source, "prefix")
        wanted = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        keys = _data_from(source, data_of)
        return bool(wanted if keys is None else wanted.intersection(keys))

    return list(filter(may_set, items_at(container, "envFrom")))


def _data_from(source: Fields, data_of: DataOf) -> Mapping[str, str] | None:
    secret = fields_at(source, "secretRef")
    reference = secret or fields_at(source, "configMapRef")
    return data_of("Secret" if secret else "ConfigMap", text_at(reference, "name"))


def _has_wildcard(container: Fields, data_of: DataOf) -> bool:
    """As far as the stream shows. curl and Python honour `*` only on its own."""
    values = {
        text_at(source, "prefix") + key: value
        for source in items_at(container, "envFrom")
        for key, value in (_data_from(source, data_of) or {}).items()
    }
    values |= {text_at(each, "name"): text_at(each, "value") for each in items_at(container, "env")}
    return values.get("no_proxy", values.get("NO_PROXY")) == "*"


def _exempt_loopback(container: Fields, data_of: DataOf) -> None:
    """Go never sends loopback to a proxy, but most other clients do."""
    if _has_wildcard(container, data_of):
        return
    variables = items_at(container, "env")
    exemptions = named(variables, *NO_PROXY_VARIABLES)
    inherited = ("no_proxy",) if exemptions else (*PROXY_VARIABLES, *NO_PROXY_VARIABLES)
    added = []
    is_settled = named(exemptions, "no_proxy") or any(text_at(each, "value") == "*" for each in exemptions)
    if not is_settled and _sources_that_may_set(container, inherited, data_of):
        # The kubelet fills these in from `envFrom`, or leaves them as they are, which matches no host.
        # Only the lower-case name: the clients that need it read that first, and Java's rejects such text.
        added = [_variable("no_proxy", f"$(no_proxy),$(NO_PROXY),{_LOOPBACK}")]
    elif not exemptions and any(map(_is_set, _last_of(container, *PROXY_VARIABLES))):
        added = [_variable(name, _LOOPBACK) for name in NO_PROXY_VARIABLES]
    widened = (it for each in variables for it in (_widened(each) if each in exemptions else [each]))
    container["env"] = [*widened, *added]


def _widened(exemption: Fields) -> list[Fields]:
    name, value = text_at(exemption, "name"), text_at(exemption, "value")
    if source := fields_at(exemption, "valueFrom"):
        # If the key is absent, the kubelet leaves `$(…)` in the value, which Java's client rejects.
        if name == "NO_PROXY" and any(switch_at(fields_at(source, each), "optional") for each in source):
            raise ConfigError(
                f"takes NO_PROXY from an optional key, so {_LOOPBACK} cannot be added; require it"
            )
        return [exemption | {"name": value_of(_OWN + name)}, _variable(name, f"$({_OWN}{name}),{_LOOPBACK}")]
    if value.strip() == "*" or _LOOPBACK in map(str.strip, value.split(",")):
        return [exemption]
    return [_variable(name, f"{value},{_LOOPBACK}" if value else _LOOPBACK)]


def _last_of(container: Fields, *names: str) -> list[Fields]:
    by_name = {text_at(each, "name"): each for each in items_at(container, "env")}
    return [by_name[name] for name in names if name in by_name]


def _is_set(variable: Fields) -> bool:
    return bool(text_at(variable, "value") or fields_at(variable, "valueFrom"))


def _variable(name: str, value: str) -> Fields:
    return fields_of({"name": name, "value": value})

"""Random bodies to apply, from so few values that managers often collide, and random edits of objects."""

import copy

_OMIT = object()


def _some(rng, **choices):
    """Each key with one of its values, or left out."""
    picked = {name: rng.choice(values) if rng.random() < 0.45 else _OMIT for name, values in choices.items()}
    return copy.deepcopy({name: value for name, value in picked.items() if value is not _OMIT})


def _rarely(rng, **choices):
    """For what the apiserver does not store as sent, which would else be in nearly every body."""
    return {name: value for name, value in _some(rng, **choices).items() if rng.random() < 0.2}


def _few(rng, *items):
    return rng.sample(items, rng.randint(1, len(items)))


def _metadata(rng):
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner"}
    return _some(
        rng,
        labels=[{}, _some(rng, a=["1", "2"], b=["1", ""])],
        annotations=[{"note": rng.choice("xy")}],
        finalizers=[_few(rng, "example.com/a", "example.com/b")],
        ownerReferences=[_few(rng, owner | {"uid": "1"}, owner | {"uid": "2"})],
        creationTimestamp=[None],
    )


def _container(rng, name):
    from_field = {"fieldRef": {"fieldPath": "metadata.name", "apiVersion": "v1"}}
    env = [{"name": "A", "value": rng.choice("12")}, {"name": "B", "valueFrom": from_field}]
    return (
        {"name": name, "image": rng.choice(["app:1", "app:2"])}
        | _some(
            rng,
            args=[["a"], ["a", "b"]],
            env=[_few(rng, *env)],
            ports=[_few(rng, {"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"})],
            resources=[{}, {"limits": {"cpu": "500m"}}, {"limits": {"cpu": "1", "memory": "1Gi"}}],
        )
        | _rarely(
            rng,
            resources=[{"limits": {"cpu": 0.5}}],
            env=[[], [{"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]],
            securityContext=[{}, None, {"privileged": False}, {"runAsUser": 1}],
            stdin=[False, True],
        )
    )


def deployment(rng):
    rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
    pod = (
        {"containers": [_container(rng, name) for name in _few(rng, "app", "helper")]}
        | _some(rng, nodeSelector=[{"a": "1"}, {"a": "1", "b": "2"}], tolerations=[[{"operator": "Exists"}]])
        | _rarely(
            rng,
            nodeSelector=[{}, None],
            tolerations=[[], None],
            automountServiceAccountToken=[None, False],
            volumes=[[], [{"name": "v", "emptyDir": {}}], [{"name": "v", "configMap": {"name": "c"}}]],
        )
    )
    template = {"metadata": {"labels": {"app": "x"}} | _some(rng, creationTimestamp=[None]), "spec": pod}
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": template}
    spec |= _some(rng, replicas=[0, 1, 2], strategy=[{}, {}, rolling, {"rollingUpdate": {"maxSurge": 1}}])
    return {"metadata": _metadata(rng), "spec": spec} | _some(rng, status=[{}])


def service(rng):
    ports = [
        {"name": "tcp", "port": 53} | _some(rng, targetPort=[53, 8053, "dns"]) | _rarely(rng, targetPort=[0]),
        {"name": "udp", "port": 53, "protocol": "UDP"},
        {"name": "web", "port": 80} | _some(rng, protocol=["TCP"]),
    ]
    spec = {"ports": _few(rng, *ports)} | _some(
        rng, selector=[{"a": "1"}, {"a": "1", "b": "2"}], sessionAffinity=["None", "ClientIP"]
    )
    spec |= _rarely(rng, selector=[{}], type=["NodePort", "ClusterIP"], clusterIP=[""])
    return {"metadata": _metadata(rng), "spec": spec} | _some(rng, status=[{"loadBalancer": {}}])


def secret(rng):
    data = _some(rng, a=["MQ==", "Mg=="], b=["MQ==", ""])
    return {"metadata": _metadata(rng), "data": data} | _rarely(rng, stringData=[{"a": "1"}, {"c": "3"}])


_TEXT_MAP = {"type": "object", "additionalProperties": {"type": "string"}}
_CONTENT = {
    "type": "object",
    "properties": {
        "size": {"type": "number", "default": 1},
        "map": _TEXT_MAP,
        "selector": _TEXT_MAP | {"x-kubernetes-map-type": "atomic"},
        "strategy": _TEXT_MAP | {"x-kubernetes-map-type": "atomic"},
        "filled": {"type": "object", "properties": {"mode": {"type": "string", "default": "on"}}},
        "list": {"type": "array", "items": {"type": "string"}},
        "set": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
        "items": {
            "type": "array",
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["name", "zone"],
            "items": {
                "type": "object",
                "required": ["name"],
                "properties": {
                    "name": {"type": "string"},
                    "zone": {"type": "string", "default": "a"},
                    "value": {"type": "integer"},
                },
            },
        },
        "any": {"x-kubernetes-preserve-unknown-fields": True},
    },
}
WIDGET_SCHEMA = {"openAPIV3Schema": {"type": "object", "properties": {"spec": _CONTENT, "status": _CONTENT}}}


def _content(rng):
    items = [{"name": "x"} | _some(rng, value=[0, 1]), {"name": "x", "zone": "b"}, {"name": "y", "value": 2}]
    return _some(
        rng,
        size=[0, 1, 1.5],
        map=[{"a": "1"}, {"a": "2", "b": "1"}],
        selector=[{"a": "1"}, {"a": "1", "b": "1"}],
        list=[["a"], ["b", "a"]],
        set=[_few(rng, "a", "b", "c")],
        items=[_few(rng, *items)],
        any=[1, True, {"a": {"b": 1}}, {"a": {"b": 2, "c": None}}, {"a": {}}, [{"a": 1}]],
    ) | _rarely(
        rng,
        size=[1.0],
        map=[{}],
        selector=[{}],
        strategy=[{}, {"a": "1"}],
        filled=[{}, {"mode": "on"}],
        list=[[]],
        set=[[]],
        items=[[]],
    )


def widget(rng):
    return {"metadata": _metadata(rng), "spec": _content(rng)} | _some(rng, status=[{}])


def widget_status(rng):
    return {"metadata": {}, "status": _content(rng)} | _rarely(rng, spec=[{"size": 7}])


def with_one_part_from(rng, body, other):
    """The body with one field or item removed, or taken from `other`: a controller's next version."""
    body = copy.deepcopy(body)
    ours, theirs = body, other
    while names := sorted({*ours, *theirs}):
        name = rng.choice(names)
        mine, next_ = ours.get(name), theirs.get(name)
        if type(mine) is type(next_) is list and mine and next_ and rng.random() < 0.6:
            mine, next_ = mine[0], next_[0]
        if type(mine) is type(next_) is dict and (ours is body or rng.random() < 0.8):
            ours, theirs = mine, next_
            continue
        ours.update({name: theirs[name]}) if name in theirs else ours.pop(name)
        break
    return body


def edited(rng, live):
    """With one field or item removed, or one list reversed."""
    live = copy.deepcopy(live)
    metadata = {name: live["metadata"].get(name) for name in ("labels", "finalizers", "ownerReferences")}
    roots = [*metadata.values(), *(live.get(name) for name in ("spec", "data", "status"))]
    if containers := [each for root in roots for each in _containers_in(root)]:
        chosen = rng.choice(containers)
        if type(chosen) is dict:
            del chosen[rng.choice(sorted(chosen))]
        elif len(chosen) > 1 and rng.random() < 0.6:
            chosen.reverse()
        else:
            chosen.pop()
    return live


def _containers_in(value):
    if type(value) in (dict, list) and value:
        yield value
        for each in value.values() if type(value) is dict else value:
            yield from _containers_in(each)

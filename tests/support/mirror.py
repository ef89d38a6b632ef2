"""The state that a client builds from a watch."""


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def by_name(items):
    """Without the type, which a list's items may lack."""
    return {
        item["metadata"]["name"]: {key: item[key] for key in item.keys() - {"kind", "apiVersion"}}
        for item in items
    }


def differences(found, expected):
    def brief(obj):
        return f"version {version_of(obj)}" if obj else "absent"

    return [
        f"{name} is {brief(found.get(name))}, not {brief(expected.get(name))}"
        for name in sorted(found.keys() | expected.keys())
        if found.get(name) != expected.get(name)
    ]


class Mirror:
    """Applies events to a list, and asserts that each one follows from what came before."""

    def __init__(self, listed):
        self.objects = by_name(listed["items"])
        self.version = version_of(listed)
        # False once the apiserver may replay what a relist's difference has already told.
        self.strict = True

    def apply(self, event):
        kind, obj = event["type"], event["object"]
        assert kind != "ERROR", obj
        name, version = obj["metadata"].get("name"), version_of(obj)
        what = f"{kind} {name} at {version}"
        assert version >= self.version, f"{what} came after {self.version}"
        if kind != "BOOKMARK" and self.strict:
            known = self.objects.get(name)
            assert (known is None) == (kind == "ADDED"), (
                f"{what}, but it was {'there' if known else 'absent'}"
            )
            assert not known or known["metadata"]["uid"] == obj["metadata"]["uid"], f"{what} has another uid"
            assert kind == "DELETED" or version > self.version, f"{what} came twice"
        if kind == "DELETED":
            self.objects.pop(name, None)
        elif kind != "BOOKMARK":
            self.objects |= by_name([obj])
        self.version = version

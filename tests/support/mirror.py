"""The state that a client builds from a watch."""

from tests.support.versions import version_of


def by_name(items):
    """Without the type, which a list's items may lack."""
    return {
        item["metadata"]["name"]: {key: item[key] for key in item.keys() - {"kind", "apiVersion"}}
        for item in items
    }


def differences(found, expected):
    def brief(obj):
        return f"version {version_of(obj)}" if obj else "absent"

    def describe(name, ours, theirs):
        if brief(ours) != brief(theirs):
            return f"{name} is {brief(ours)}, not {brief(theirs)}"
        return f"{name} at {brief(ours)} has {', '.join(_unequal_fields(ours, theirs))}"

    return [
        describe(name, found.get(name), expected.get(name))
        for name in sorted(found.keys() | expected.keys())
        if found.get(name) != expected.get(name)
    ]


def _unequal_fields(ours, theirs, path=""):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in sorted(ours.keys() | theirs.keys()):
            yield from _unequal_fields(ours.get(key), theirs.get(key), f"{path}.{key}")
    elif ours != theirs:
        yield f"{path} = {ours!r:.60} for {theirs!r:.60}"


class Mirror:
    """Applies events to a list, and asserts that each one follows from what came before.

    `may_repeat` names the event types that a resumed watch may tell again: DELETED where several
    deletions can share a version, and MODIFIED where a body can change while its version does not.
    """

    def __init__(self, listed, may_repeat=(), forwarded=False):
        self.objects = by_name(listed["items"])
        # The last event's version, which is where a client resumes. A refreshed body takes it back.
        self.version = self.highest = version_of(listed)
        # False once the apiserver may replay what a relist's difference has already told.
        self.strict = True
        # Then a body may be one that the cache never had, and that its refresh only confirms.
        self.was_forwarded = forwarded
        # Likewise if its list may be from another informer than its watch.
        self.saw_overlap = False
        self._may_repeat = may_repeat
        self._resumed_at = self.version

    def resume(self, forwarded=False):
        self._resumed_at = self.version
        if forwarded:
            self.strict, self.was_forwarded, self.highest = False, True, self.version

    def apply(self, event):
        kind, obj = event["type"], event["object"]
        assert kind != "ERROR", obj
        name, version = obj["metadata"].get("name"), version_of(obj)
        if not self._is_refresh(kind, obj):
            self._assert_follows(kind, name, version, obj)
            self.highest = version
        if kind == "DELETED":
            self.objects.pop(name, None)
        elif kind != "BOOKMARK":
            self.objects |= by_name([obj])
        self.version = version

    def _is_refresh(self, kind, obj):
        """Another body at the version that it already has, as after a CRD edit."""
        known = self.objects.get(obj["metadata"].get("name"))
        if kind != "MODIFIED" or not known or _identity(known) != _identity(obj):
            return False
        may_be_ahead = self.was_forwarded or self.saw_overlap or self.highest == self._resumed_at
        may_be_known = kind in self._may_repeat and may_be_ahead
        return may_be_known or [known] != list(by_name([obj]).values())

    def _assert_follows(self, kind, name, version, obj):
        what, known = f"{kind} {name} at {version}", self.objects.get(name)
        assert version >= self.highest, f"{what} came after {self.highest}"
        if kind == "BOOKMARK" or not self.strict:
            return
        if kind == "DELETED" and kind in self._may_repeat and not known and version == self.highest:
            return
        assert (known is None) == (kind == "ADDED"), f"{what}, but it was {'there' if known else 'absent'}"
        assert not known or known["metadata"]["uid"] == obj["metadata"]["uid"], f"{what} has another uid"
        assert kind == "DELETED" or version > self.highest, f"{what} came twice"


def _identity(obj):
    return obj["metadata"]["uid"], version_of(obj)

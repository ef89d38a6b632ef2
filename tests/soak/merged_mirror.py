"""The state that a client builds from a merged view, where versions rise only within one object."""

from tests.support.mirror import by_name
from tests.support.versions import version_of


def by_key(items):
    return {_key_of(item): by_name([item])[item["metadata"]["name"]] for item in items}


class MergedMirror:
    """Asserts that no object goes back, across resumes and lists alike. A state may be told again.

    `may_have_left` says of a namespace whether its objects may have gone without being deleted.
    """

    def __init__(self, may_have_left):
        self.objects = {}
        self._may_have_left = may_have_left
        # By key: the version of its last state, and that at which it has gone since.
        self._newest, self._gone_at = {}, {}

    def replace(self, items):
        listed = by_key(items)
        for key, obj in listed.items():
            self._note_state(key, version_of(obj))
        self._gone_at |= {key: self._newest[key] for key in self.objects.keys() - listed.keys()}
        self.objects = listed

    def apply(self, kind, obj):
        key, version = _key_of(obj), version_of(obj)
        if kind == "DELETED":
            self._assert_not_older(key, version)
            self._gone_at[key] = version
            self.objects = {each: kept for each, kept in self.objects.items() if each != key}
        else:
            self._note_state(key, version)
            self.objects = self.objects | by_key([obj])

    def _note_state(self, key, version):
        self._assert_not_older(key, version)
        gone_at = self._gone_at.pop(key, 0)
        is_news = version > gone_at or self._may_have_left(key.partition("/")[0])
        assert is_news, f"{key} went at {gone_at}, and came back at {version}"
        self._newest[key] = version

    def _assert_not_older(self, key, version):
        assert version >= self._newest.get(key, 0), f"{key} went back from {self._newest[key]} to {version}"


def _key_of(obj):
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"

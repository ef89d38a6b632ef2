"""YAML as Kubernetes' own tools read it."""

import yaml
from yaml.composer import Composer


class Loader(Composer, yaml.CSafeLoader):
    """Go's parser is a port of libyaml, which unlike PyYAML's own takes a tab wherever it is not indentation.

    Nodes are composed in Python, because deep nesting would overflow the C stack.
    """

    def __init__(self, stream: str | bytes) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        Composer.__init__(self)


def first_document(content: bytes) -> object:
    """As client-go reads a file: whatever follows a `---` is not looked at."""
    return next(yaml.load_all(content, _GoValues), None)


class _GoValues(Loader):
    """To Go, a date, a lone `=` and a time such as 12:30 are text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind in ("timestamp", "value") or (kind in ("int", "float") and ":" in node.value):
            return node.value
        return super().construct_object(node, deep)

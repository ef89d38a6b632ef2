"""Counts the fences that any informer raises, so that a read of thousands need not ask each of them."""


class Raised:
    """While `count` stays the same, an informer with no pending fence still has none."""

    def __init__(self) -> None:
        self.count = 0

    def note(self) -> None:
        self.count += 1


RAISED = Raised()

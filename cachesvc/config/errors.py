"""Bad usage or configuration. Every command imports this, so it does without pydantic."""

import difflib
from collections.abc import Iterable


class ConfigError(Exception):
    """The message is meant for the user."""


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""

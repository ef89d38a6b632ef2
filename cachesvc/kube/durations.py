"""Durations as Go spells them: `90s`, `1h30m`."""

import re

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,30})?)(ns|us|µs|ms|s|m|h)")
_LONGEST = 2**63 / 1e9


def parse_duration(text: str) -> float:
    """Seconds."""
    if text == "0":
        return 0.0
    if text and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
        if seconds < _LONGEST:
            return seconds
    raise ValueError(f"{text!r} is not a duration; write it like 90s, 5m or 1h30m")

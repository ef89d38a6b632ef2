"""Keeps each section's rows in a file, so that separate runs make one report and one chart."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.report import BenchmarkError, Row


@dataclass(frozen=True)
class Section:
    caption: str  # What it was measured on.
    rows: list[Row]


def save(folder: Path, name: str, section: Section) -> None:
    # Not JSON, which cannot hold an infinite ratio.
    (folder / f"{name}.msgpack").write_bytes(msgspec.msgpack.encode(section))


def load(folder: Path, names: Iterable[str]) -> list[Section]:
    """Those of the named sections that `folder` has."""
    sections = []
    for path in filter(Path.exists, (folder / f"{name}.msgpack" for name in names)):
        try:
            sections.append(msgspec.msgpack.decode(path.read_bytes(), type=Section))
        except (OSError, msgspec.DecodeError) as error:
            raise BenchmarkError(f"Cannot read {path}: {error}. Remove it, or measure it again.") from error
    return sections

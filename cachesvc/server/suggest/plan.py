"""A whole config: the running one, with `resources` fitted to the traffic."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.kube import Resource
from cachesvc.kube.request import ABOUT_UNCHANGED_WRITES, ABOUT_WATCHED_READS
from cachesvc.kube.resources import ResourceInfo
from cachesvc.server.stats.traffic import Traffic
from cachesvc.server.suggest.entries import Advice, Adviser, Balance, SuggestedEntry
from cachesvc.server.suggest.needs import Facts, name_of

# An entry that sets no other key says nothing that the traffic does not.
_PLAIN_KEYS = {"resource", "namespaces", "labelSelector", "fieldSelector", "metadataOnly"}
_COMMENT_WIDTH = 100
# Discovery and the apiserver's version, which all informers share.
_SHARED_REQUESTS = 3


@dataclass
class Suggestion:
    # The file's keys other than `resources`.
    settings: dict[str, Any]
    kept: list[SuggestedEntry] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    unchanged_writes: list[tuple[Resource, int]] = field(default_factory=list)
    # What the entries would have done for one run.
    verdict: str = ""

    @property
    def entries(self) -> list[SuggestedEntry]:
        return [*self.kept, *(entry for each in self.advice for entry in each.entries)]

    def as_yaml(self) -> str:
        return "".join(f"{line}\n" for line in self._lines())

    def _lines(self) -> Iterator[str]:
        if self.settings:
            yield yaml.safe_dump(self.settings, sort_keys=False, width=math.inf).rstrip("\n")
        yield "resources:" if self.entries else "resources: []"
        for entry in self.entries:
            yield from _comments(entry.comments, "  # ", "  # ")
            keys = entry.keys
            yield f"  - {one_line(keys['resource'] if isinstance(keys, dict) and len(keys) == 1 else keys)}"
        if watched := [str(each.resource) for each in self.advice if each.is_watched]:
            yield from _comments([f"{', '.join(watched)}: {ABOUT_WATCHED_READS}."])
        if self.unchanged_writes:
            counts = ", ".join(f"{count} of {resource}" for resource, count in self.unchanged_writes)
            yield from _comments([f"Writes that changed nothing: {counts}. {ABOUT_UNCHANGED_WRITES}."])
        if self.verdict:
            yield from _comments([f"{self.verdict[0].upper()}{self.verdict[1:]}."])
        if left_out := [*(line for each in self.advice for line in each.left_out), *self.left_out]:
            yield "# Left out:"
            yield from _comments(left_out, "# - ", "#   ")


def suggest(traffic: Traffic, config: Config, facts: Facts, run_seconds: float | None = None) -> Suggestion:
    """With `run_seconds`, for a sidecar that lives only as long as one run of its clients."""
    suggestion = Suggestion({key: value for key, value in config.document.items() if key != "resources"})
    if traffic.writes:
        suggestion.settings["allowWrites"] = True
    kept: list[ResourceConfig] = [source for queue in config.queues for source in queue.sources]
    for written in config.document.get("resources") or ():
        entry = ResourceConfig.model_validate(written).with_defaults(config.defaults)
        info = facts.served.get(entry.resource)
        resource = info.resource if isinstance(info, ResourceInfo) else entry.resource.best_guess
        is_tuned = isinstance(written, dict) and not _PLAIN_KEYS.issuperset(written)
        if is_tuned or (entry.has_members and not (isinstance(info, ResourceInfo) and not info.namespaced)):
            kept.append(entry)
            suggestion.kept.append(SuggestedEntry(written))
        elif resource not in traffic.usages:
            suggestion.left_out.append(f"{resource}: it is configured, but was not read")
    for resource, usages in sorted(traffic.usages.items()):
        if isinstance(info := _cacheable(resource, facts), str):
            suggestion.advice.append(Advice(resource, left_out=[f"{resource}: {info}"]))
        else:
            own = [it.for_resource(info.namespaced) for it in kept if facts.served.get(it.resource) == info]
            suggestion.advice.append(Adviser(info, usages, config.defaults, own, facts, run_seconds).advise())
    if traffic.is_incomplete:
        suggestion.left_out.append("more resources were read than are remembered")
    suggestion.unchanged_writes = traffic.unchanged_writes.most_common()
    if run_seconds is not None:
        suggestion.verdict = _verdict(suggestion, has_other_informers=bool(kept))
    _make_room(suggestion, config)
    return suggestion


def one_line(value: object) -> str:
    """Double quotes escape a line break, which the other styles would write as it is."""
    line = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf)
    return line.strip()[1:-1]


def _cacheable(resource: Resource, facts: Facts) -> ResourceInfo | str:
    """Or why it is not."""
    info = facts.served.get(name_of(resource), "the apiserver's discovery did not say whether it is served")
    if isinstance(info, str):
        return info
    if info.resource != resource:
        return f"it is served as {info.resource}"
    return f"the apiserver cannot {info.lacking_verbs} it" if info.lacking_verbs else info


def _verdict(suggestion: Suggestion, has_other_informers: bool) -> str:
    """Entries that serve queues or tenants are not there to save requests, and get none."""
    parts = [each.balance for each in suggestion.advice]
    balance = Balance(sum(each.cost for each in parts), sum(each.saved for each in parts))
    if not balance.cost:
        is_empty = not (suggestion.entries or has_other_informers)
        return "nothing pays: no informer would save as many requests as it costs" if is_empty else ""
    if not has_other_informers:
        balance.cost += _SHARED_REQUESTS
    if balance.saved > balance.cost:
        return f"in a run like this one, the suggested informers {balance}"
    return (
        f"nothing pays in a run like this one, where the suggested informers {balance};"
        " they gain when the sidecar outlives the command"
    )


def _make_room(suggestion: Suggestion, config: Config) -> None:
    loaded = (
        ResourceConfig.model_validate(it.keys).with_defaults(config.defaults) for it in suggestion.entries
    )
    entries = [*loaded, *(source for queue in config.queues for source in queue.sources)]
    wanted = sum(len(entry.scopes(entry.resource.best_guess)) for entry in entries if not entry.has_members)
    wanted += any(entry.namespace_selector is not None for entry in entries)
    if wanted > (suggestion.settings.get("maxInformers") or Config().max_informers):
        suggestion.settings["maxInformers"] = max(wanted, config.max_informers)


def _comments(texts: Iterable[str], first: str = "# ", later: str = "# ") -> Iterator[str]:
    """A path can hold anything, and a line break would end the comment."""
    for text in dict.fromkeys(texts):
        plain = text.encode("unicode_escape").decode()
        yield from textwrap.wrap(
            plain, _COMMENT_WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
        )


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')

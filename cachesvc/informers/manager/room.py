"""Gives a namespace its informers, as far as `maxInformers` allows."""

import logging
import math

from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.manager.selections import Members

log = logging.getLogger(__name__)


class Room:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # The least with which a namespace was left out.
        self._too_little = math.inf

    def has_grown(self) -> bool:
        """True once for each time that those left out are worth another try."""
        if has_grown := self._free > self._too_little:
            self._too_little = math.inf
        return has_grown

    def want(self, namespace: str, entries: list[Members]) -> None:
        """It gets all its required informers or none, since some of them would be of no use."""
        wants = {each: want for each in entries if (want := each.selection.want_in(namespace))}
        required = [each for each in wants if each.selection.is_required]
        for group in filter(None, (required, *([each] for each in wants if each not in required))):
            has_room = self._registry.has_room_for(wants[each].scope for each in group)
            if not has_room:
                self._too_little = min(self._too_little, self._free)
                if not any(each.left_out for each in group):
                    log.warning("maxInformers is reached, so namespaces such as %s are left out", namespace)
            # A reload that adds an entry must not take a member from those that it keeps.
            fitting = [it for it in group if has_room or wants[it].scope.id in self._registry.registered]
            for each in group:
                (each.left_out.discard if each in fitting else each.left_out.add)(namespace)
            for each in fitting:
                each.wants[namespace] = wants[each]
            if fitting:
                self._registry.update(add=[wants[each] for each in fitting])

    @property
    def _free(self) -> int:
        return self._registry.config.max_informers - len(self._registry.registered)

"""Has the apiserver confirm a config file's resource names, across an outage if need be."""

from collections.abc import Awaitable, Callable

from cachesvc import clock
from cachesvc.config.errors import ConfigError
from cachesvc.informers.reflector.retry import REFUSAL_GRACE


class Vetting:
    def __init__(self, vet: Callable[[], Awaitable[bool]]) -> None:
        """`vet` raises ConfigError for a mistake, and returns False if the apiserver could not say."""
        self._vet = vet
        self._confirmed = self._after_outage = False
        self._denied_since: float | None = None

    async def confirm(self) -> bool:
        """False means ask again later. Raises ConfigError once a mistake is certain."""
        try:
            self._confirmed, self._denied_since = self._confirmed or await self._vet(), None
        except ConfigError:
            # An apiserver that has just started may not list all its resources yet.
            self._denied_since = self._denied_since or clock.now()
            if not self._after_outage or clock.now() - self._denied_since > REFUSAL_GRACE:
                raise
        self._after_outage = not self._confirmed
        return self._confirmed

"""Opens a merged view for its first read, once its first members have entered."""

import asyncio

from cachesvc import clock
from cachesvc.informers.entries.manager import Manager
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.merged.view import View
from cachesvc.kube import MalformedError, Read, Reason
from cachesvc.kube.encoding import WireFormat
from cachesvc.upstream.discovery import NotServedError, check_cacheable
from cachesvc.upstream.errors import UpstreamError

_POLL = 0.02


class Opening:
    def __init__(self, manager: Manager) -> None:
        self._tenants = manager.tenants
        self._discovery = manager.discovery
        self._declared = manager.declared
        # Until discovery has resolved the file's names, any resource may turn out to be merged.
        self.awaits_names = any(entry.merges for entry in manager.registry.config.entries)

    def may_yet_concern(self, read: Read) -> bool:
        self.awaits_names = self.awaits_names and not self._declared.file_is_published
        return self.awaits_names and not (read.target.namespace or read.target.name)

    async def wait_for_names(self) -> bool:
        deadline = clock.now() + FIRST_MEMBERS_TIMEOUT
        while not self._declared.file_is_published and clock.now() < deadline:
            await asyncio.sleep(_POLL)
        return self._declared.file_is_published

    def least_version(self, view: View) -> int:
        """One that the cluster has reached, for a view that has no member to tell."""
        return 0 if view.hosts else self._tenants.namespaces.version

    async def attempt(self, view: View) -> tuple[Reason, str] | None:
        """For a view that has started. Returns why it cannot open."""
        if view.wire_format is None and (trouble := await self._describe(view)):
            return trouble
        view.catch_up()
        if not view.is_open:
            view.open(self.least_version(view))
        return None if view.is_open else (Reason.FORBIDDEN, "no member has synced; see cachesvc status")

    async def _describe(self, view: View) -> tuple[Reason, str] | None:
        """An empty list needs its kind. The first member corrects the guess at how objects look."""
        resource = view.scope.resource
        try:
            check_cacheable(info := await self._discovery.describe(resource), "any")
        except (UpstreamError, MalformedError) as error:
            return Reason.MISSING if isinstance(error, NotServedError) else Reason.NOT_SYNCED, str(error)
        is_custom = "." in resource.group and not resource.group.endswith(".k8s.io")
        guess = WireFormat(resource.api_version, info.kind, f"{info.kind}List", is_custom, is_custom)
        view.wire_format = view.wire_format or guess
        return None

"""What a silent watch may conclude from equal states, while the apiserver holds its events back."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from cachesvc.informers.reads import quiet
from cachesvc.informers.watch.progress import Progress, digest_of
from cachesvc.kube import Scope
from tests.support.parts import PODS, selector, synced_informer, tell
from tests.support.strategies import pod_at


@pytest.mark.parametrize(("namespace", "reached"), [("a", 0), ("elsewhere", 150)])
def test_object_that_came_before_the_history_and_went_in_it_keeps_its_watch_forwarded(
    monkeypatch, namespace, reached
):
    monkeypatch.setattr(quiet, "_watch_briefly", AsyncMock(return_value=None))
    monkeypatch.setattr(quiet, "_digest_at", AsyncMock(return_value=digest_of("a/old", 90)))
    informer = synced_informer(pods=[pod_at("a", "old", 90), pod_at(namespace, "brief", 120)], version=150)
    tell(informer, "DELETED", f"{namespace}/brief", 160)
    asking = quiet.quiet_until(None, informer, informer.replica, Scope(PODS, selector("a")), Progress(100))
    assert asyncio.run(asking) == reached

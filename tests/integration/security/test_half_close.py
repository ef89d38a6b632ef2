"""A client that has finished sending, as `nc -N` does, gets its answers. One that has closed is let go."""

import json
import socket

import pytest

from tests.support.by_hand import Wire, head
from tests.support.objects import configmap
from tests.support.waiting import wait_until


def half_closed(sidecar, requests):
    wire = Wire(sidecar).send(requests)
    wire.socket.shutdown(socket.SHUT_WR)
    return wire


def test_write_and_the_reads_pipelined_behind_it_are_answered(sidecar, upstream, configmaps):
    upstream.on(lambda seen: not seen.from_sidecar, delay=0.3)
    body = json.dumps(configmap("half", data={"a": "x" * 300_000})).encode()
    write = head("POST", configmaps, {"Content-Length": len(body), "Content-Type": "application/json"}) + body
    with half_closed(
        sidecar, write + head("GET", "/version") + head("GET", "/cachesvc/v1/informers")
    ) as wire:
        assert wire.rest().count(b"HTTP/1.1 20") == 3


def test_watch_gets_its_state_and_ends_once_it_is_quiet(sidecar, configmaps):
    with half_closed(sidecar, head("GET", f"{configmaps}?watch=1")) as wire:
        assert b'"name":"sample"' in wire.rest()


@pytest.mark.parametrize("in_two_steps", [False, True])
def test_read_whose_client_has_closed_is_cancelled(sidecar, upstream, forwarded, in_two_steps):
    upstream.on(lambda seen: not seen.from_sidecar, delay=600)
    request = head("GET", "/api/v1/nodes")
    with half_closed(sidecar, request) if in_two_steps else Wire(sidecar).send(request):
        [seen] = wait_until(forwarded)
    wait_until(lambda: not seen.open)

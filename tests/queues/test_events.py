"""How repeats of an Event are counted."""

import asyncio
import json

from cachesvc.kube import Status
from cachesvc.queues.writing.events import EventRecorder, WantedEvent
from tests.support import virtual_time

ABOUT = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "p", "uid": "u"}}


class Events:
    def __init__(self):
        self.stored, self.methods = {}, []

    async def write(self, write):
        self.methods.append(write.method)
        body = json.loads(write.body)
        name = write.target.name or body["metadata"]["name"]
        if (name in self.stored) == (write.method == "POST"):
            return Status(409 if name in self.stored else 404, "")
        self.stored[name] = self.stored.get(name, {}) | body
        return json.dumps(self.stored[name]).encode()

    def repeat(self, times, interval, between=lambda: None):
        """With a recorder of its own, as after a restart."""

        async def main():
            recorder = EventRecorder("cachesvc-q")
            for _ in range(times):
                await recorder.record(WantedEvent("Normal", "Seen", "text"), ABOUT, self)
                between()
                await asyncio.sleep(interval)

        self.methods = []
        virtual_time.run(main())
        return self.methods, [each["count"] for each in self.stored.values()]


def test_repeats_cost_one_request_a_minute_and_are_all_counted_across_a_restart():
    events = Events()
    assert events.repeat(times=13, interval=10) == (["POST", "PATCH", "PATCH"], [13])
    assert events.repeat(times=13, interval=10) == (["POST", "PATCH", "PATCH"], [26])


def test_event_that_has_expired_is_created_again():
    events = Events()
    methods, _ = events.repeat(times=2, interval=4000, between=events.stored.clear)
    assert methods == ["POST", "PATCH", "POST"]

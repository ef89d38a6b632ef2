"""Asks the sidecar to verify itself. No fault of a soak loses an event, so any mismatch is a failure."""

from concurrent.futures import ThreadPoolExecutor


class Verifier:
    def __init__(self, stage, stack):
        self._stage = stage
        self._pool = stack.enter_context(ThreadPoolExecutor())
        self._pending = []

    def start(self, _dice):
        """The round goes on meanwhile."""
        self._stage.note("the sidecar verifies")
        self._pending.append(self._pool.submit(self._verify))

    def finish(self):
        for each in [*(pending.result() for pending in self._pending), self._verify()]:
            for item in each:
                assert item["result"] != "mismatch", f"verify raised an alarm: {item}"
                self._stage.counts[f"verifications with the result {item['result']}"] += 1
        self._pending.clear()

    def _verify(self):
        return self._stage.sidecar.post("/cachesvc/v1/verify", None).ok().json["items"]

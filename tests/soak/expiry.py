"""Events that expire together, so that their deletions share one version."""

import subprocess
from collections import Counter

from tests.soak.kinds import COLOURS, Change
from tests.soak.writes import Write
from tests.support.sidecar import isolated_env
from tests.support.versions import version_of

# The apiserver reuses a lease for a twentieth of the TTL in whole seconds, so a shorter one shares none.
EVENT_TTL = "20s"


class Expiry:
    def __init__(self, stage):
        self._stage = stage
        self._bursts = 0

    def burst(self, dice):
        """Half of the bursts wait for their lease to run out, and the others go at once."""
        stage = self._stage
        self._bursts += 1
        prefix = f"burst-{self._bursts}-"
        for number in range(dice.randint(6, 14)):
            stage.writer.perform(Write("apply", stage.events, f"{prefix}{number}", dice.choice(COLOURS), ""))
        if dice.random() < 0.7:
            stage.taps.cut_among_deletions(stage.events, dice.randint(1, 3), dice.random())
        if self._bursts % 2:
            self._expire_now(prefix)

    def _expire_now(self, prefix):
        """Deletes the keys in one etcd transaction, as the end of a lease does."""
        stage, cluster = self._stage, self._stage.cluster
        stage.note(f"the Events {prefix}* expire")
        command = [cluster.binaries / "etcdctl", f"--endpoints=127.0.0.1:{cluster.etcd_port}", "del"]
        command += ["--prefix", f"/registry/events/{stage.events.namespace}/{prefix}"]
        subprocess.run(command, env=isolated_env(cluster.folder), check=True, capture_output=True, timeout=60)


class Witness:
    """Learns from the apiserver at which version each object was deleted."""

    def __init__(self, api, collection):
        self._api, self._collection = api, collection
        self.version = api.get(collection.path).ok().version
        self.deletions = set()
        self._watch = self._open(self.version)

    def catch_up(self):
        has_ended = self._watch.ended
        while self._watch.events:
            event = self._watch.events.pop(0)
            assert event["type"] != "ERROR", event
            metadata, self.version = event["object"]["metadata"], version_of(event["object"])
            if event["type"] == "DELETED":
                colour = metadata["labels"]["colour"]
                self.deletions.add(Change(self._collection, metadata["name"], colour, self.version))
        if has_ended:
            self._watch.close()
            # It may have ended among the deletions of its last version.
            self._watch = self._open(self.version - 1)

    def shared(self):
        """The deletions whose version another one has too."""
        sizes = Counter(each.version for each in self.deletions)
        return {each for each in self.deletions if sizes[each.version] > 1}

    def close(self):
        self._watch.close()

    def _open(self, version):
        return self._api.watch(self._collection.url("", watch=1, resourceVersion=version))

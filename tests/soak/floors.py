"""Finds out where an informer's history begins: after a load, a relist, a succession or an eviction."""

from tests.support.managed import CACHED_ONLY


def history_may_begin_at(stage, watcher, version):
    """For a watch that was just resumed as a hit. A floor only rises, so it is safe to ask afterwards."""
    collection = watcher.collection
    earlier = collection.url(watcher.selector, watch=1, resourceVersion=version - 1)
    with stage.sidecar.watch(earlier, CACHED_ONLY) as probe:
        if probe.outcome != "hit":
            return True
    # Where informers overlap, the one with the longer history may not be the one that serves the watcher.
    running = [each for each in stage.sidecar.informers() if not each["sharedWith"]]
    return sum(each["resource"] == collection.plural for each in running) > 1

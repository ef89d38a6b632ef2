"""Whether an informer loads by streaming list or in pages, which depends on the cluster's etcd."""

import functools

from tests.support.faults import error_in_stream, streaming_list
from tests.support.parity import url
from tests.support.watching import STREAMING_LIST


@functools.cache
def streams_every_list(api):
    """On etcd 3.4 the apiserver streams only what it does not cache, which in these tests is ConfigMaps."""
    path = url("/api/v1/namespaces/default/secrets", watch=1, allowWatchBookmarks=1, **STREAMING_LIST)
    with api.watch(path) as watch:
        return watch.status == 200 and watch.wait_for(1)[0]["type"] != "ERROR"


def stream_configmaps(sidecar, namespace):
    """Once another resource has shown that etcd is too old, only what has streamed before is streamed."""
    sidecar.remove(sidecar.add("v1/configmaps", namespace))


def load_in_pages(hop, api, path):
    """Has the hop refuse streaming lists of `path` as etcd 3.4 would, unless the cluster itself does."""

    def reaches_the_apiserver(seen):
        others = (rule for rule in list(hop.rules) if rule is not refusing)
        return not any(rule.answer and rule.times > 0 and rule.when(seen) for rule in others)

    if streams_every_list(api):
        refusing = hop.on(
            lambda seen: seen.path == path and streaming_list(seen) and reaches_the_apiserver(seen),
            answer=error_in_stream(500),
        )

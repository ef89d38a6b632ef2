"""All of the operator that is not its own logic. For more workers, run it again with another WORKER."""

import json
import os
import time
from http.client import HTTPConnection, HTTPException

from sites import reconcile


def api(method, path, body=None, ok=()):
    """Asks under the current claim. Gives None for an empty answer, or a failure in `ok`."""
    http = HTTPConnection(os.getenv("CACHESVC_URL", "127.0.0.1:8080").removeprefix("http://"), timeout=60)
    http.request(method, path, body and json.dumps(body), {"Cachesvc-Claim": claim["id"]} if claim else {})
    if (response := http.getresponse()).status >= 300 and response.status not in ok:
        raise HTTPException(f"{method} {path}: {response.status} {response.read().decode()}")
    return json.load(response) if response.status in (200, 201) else None


claim = why = None
while True:
    try:
        # If our last claim is still open, this ends it with `why` as its error.
        if claim := api("POST", f"/cachesvc/v1/queues/sites/next?worker={os.getenv('WORKER', 'main')}", why):
            api("POST", f"/cachesvc/v1/claims/{claim['id']}/done", reconcile(claim, api) or None)
    except Exception as error:
        print(repr(error), flush=True)
        # The sidecar delays a key that has failed, so wait only if `next` itself has.
        time.sleep(0 if claim else 1)
        claim, why = None, {"error": repr(error)[:4096]}

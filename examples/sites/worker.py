"""All of the operator that is not its own logic. For more workers, run it again with another WORKER."""

import json, os, time  # noqa: E401, I001
from http.client import HTTPConnection, HTTPException

from sites import reconcile


def call(method, path, body=None, ok=(), claim=""):
    """Gives None for an empty answer, or a failure in `ok`. Under a claim, reads are followed."""
    sidecar = HTTPConnection(os.getenv("CACHESVC_URL", "127.0.0.1:8080").removeprefix("http://"), timeout=60)
    sidecar.request(method, f"/cachesvc/claimed/{claim}{path}" if claim else path, body and json.dumps(body))
    if (response := sidecar.getresponse()).status >= 300 and response.status not in ok:
        raise HTTPException(f"{method} {path}: {response.status} {response.read().decode()}")
    return json.load(response) if response.status in (200, 201) else None


while True:
    try:
        if claim := call("POST", f"/cachesvc/v1/queues/sites/next?worker={os.getenv('WORKER', 'main')}"):
            try:
                result = reconcile(claim, lambda *args, **more: call(*args, **more, claim=claim["id"]))
                # After a 410 or a 424 the sidecar knows why, and the key comes again.
                call("POST", f"/cachesvc/v1/claims/{claim['id']}/done", result or None, ok=[410, 424])
            except Exception as error:
                call("POST", f"/cachesvc/v1/claims/{claim['id']}/done", {"error": repr(error)}, ok=[410])
    except (OSError, HTTPException) as error:
        print(error, flush=True)
        time.sleep(1)

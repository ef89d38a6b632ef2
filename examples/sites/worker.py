"""The loop of ../python/greeter.py, with what production adds: threads, kept connections and a clean stop."""

import json
import logging
import os
import signal
import threading
from functools import partial
from http.client import HTTPConnection, HTTPException

SIDECAR = os.environ.get("CACHESVC_URL", "http://127.0.0.1:8080").removeprefix("http://")

log = logging.getLogger(__name__)


class ApiError(HTTPException):
    pass


def run(queue, reconcile, workers):
    """Calls `reconcile(claim, api)` for each key. On SIGTERM it finishes the claims it holds, and returns.

    `reconcile` raises to be retried, and may return {"requeueAfter": "30s"}.
    """
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    threads = [threading.Thread(target=_work, args=(queue, reconcile, stopping)) for _ in range(workers)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _work(queue, reconcile, stopping):
    call = partial(_call, HTTPConnection(SIDECAR, timeout=60))
    while not stopping.is_set():
        try:
            # The short wait is how long a stop can take. Asking again costs the apiserver nothing.
            if claim := call("POST", f"/cachesvc/v1/queues/{queue}/next?wait=2s"):
                call("POST", f"/cachesvc/v1/claims/{claim['id']}/done", _attempt(reconcile, claim, call))
        except (OSError, HTTPException) as error:
            # The sidecar is restarting, or the claim has ended. Either way the key will come again.
            log.warning("%s", error)
            stopping.wait(1)


def _attempt(reconcile, claim, call):
    try:
        # With this header, a write is refused once the claim has ended.
        return reconcile(claim, partial(call, headers={"Cachesvc-Claim": claim["id"]}))
    except Exception as error:
        if not isinstance(error, ApiError):
            log.exception("%s/%s", claim["namespace"], claim["name"])
        return {"error": repr(error)[:1000]}


def _call(connection, method, path, body=None, media="json", headers=None):
    """Gives None for an empty answer, and for a GET or DELETE of what does not exist."""
    headers = {"Content-Type": f"application/{media}", **(headers or {})}
    try:
        connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        response = connection.getresponse()
        answer = response.read()
    except (OSError, HTTPException):
        connection.close()  # The next request opens a new one.
        raise
    if response.status == 404 and method in ("GET", "DELETE"):
        return None
    if response.status >= 300:
        raise ApiError(f"{method} {path}: {response.status} {answer.decode(errors='replace').strip()}")
    return json.loads(answer) if answer else None

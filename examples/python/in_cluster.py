"""Uses `kubernetes`, and knows nothing of cachesvc. It watches one ConfigMap, and reads it each second."""

import sys
import threading
import time
from pathlib import Path

from kubernetes import client, config, watch
from urllib3.exceptions import HTTPError

name = sys.argv[1]
namespace = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace").read_text()
config.load_incluster_config()
core = client.CoreV1Api()


def show(how, text):
    sys.stdout.write(f"{how} {text}\n")
    sys.stdout.flush()


def follow():
    by_name = f"metadata.name={name}"
    for event in watch.Watch().stream(core.list_namespaced_config_map, namespace, field_selector=by_name):
        show("watched", event["object"].data["message"])


def read():
    show("read", core.read_namespaced_config_map(name, namespace).data["message"])


def repeat(step):
    while True:
        try:
            step()
        except (client.ApiException, HTTPError) as error:
            show("failed", repr(error))
        time.sleep(1)


threading.Thread(target=repeat, args=[follow], daemon=True).start()
repeat(read)

"""What the test's own programs share. Like a shell script, they find the apiserver by the pod's variables."""

import json
import os
import ssl
import urllib.request
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
CONFIGMAPS = f"/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/configmaps"


def call(path, body=None):
    server = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT_HTTPS}".format_map(os.environ)
    headers = {
        "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
        "Content-Type": "application/json",
    }
    request = urllib.request.Request(server + path, body and json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))

"""What Helm and Traefik are run with, here and in the benchmarks."""

import json
import subprocess

from cachesvc.localcluster.process import free_ports
from tests.support.objects import configmap
from tests.support.sidecar import isolated_env


def write_chart(folder):
    """Helm's own starter chart, and a ConfigMap that each upgrade changes."""
    subprocess.run(
        ["helm", "create", folder], env=isolated_env(folder.parent), capture_output=True, check=True
    )
    settings = configmap("{{ .Release.Name }}", data={"revision": "{{ .Release.Revision }}"})
    (folder / "templates" / "settings.yaml").write_text(json.dumps(settings))
    return folder


def traefik_flags(api_port):
    """It gives each Ingress the address edge.test."""
    flags = ["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--api.insecure"]
    flags.append(f"--entryPoints.traefik.address=127.0.0.1:{api_port}")
    flags.append(f"--entryPoints.web.address=127.0.0.1:{free_ports(1)[0]}")
    provider = ("disableClusterScopeResources", "allowEmptyServices", "ingressEndpoint.hostname=edge.test")
    return flags + [f"--providers.kubernetesIngress.{each}" for each in provider]


def ingresses(namespace):
    return f"/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses"


def publish_ingress(api, namespace, name):
    """Creates a Service and an Ingress for it, and returns the Ingress's path."""
    service = {"metadata": {"name": name}, "spec": {"clusterIP": "None", "ports": [{"port": 80}]}}
    api.post(f"/api/v1/namespaces/{namespace}/services", service).ok()
    backend = {"service": {"name": name, "port": {"number": 80}}}
    rule = {
        "host": f"{name}.test",
        "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
    }
    api.post(ingresses(namespace), {"metadata": {"name": name}, "spec": {"rules": [rule]}}).ok()
    return f"{ingresses(namespace)}/{name}"

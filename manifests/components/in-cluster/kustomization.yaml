# Adds the sidecar as `cachesvc inject` does, to each Deployment, StatefulSet and DaemonSet labelled
# `cachesvc: in-cluster`. It expects a ConfigMap named cachesvc, with the key cachesvc.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../sidecar/container
  - clients
patches:
  - path: sidecar.yaml
    target:
      group: apps
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: cachesvc=in-cluster

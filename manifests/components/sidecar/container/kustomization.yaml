# What the sidecar and in-cluster components have in common. List one of those, not this.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: container.yaml
    target:
      kind: Deployment
      labelSelector: cachesvc=sidecar
  - path: container.yaml
    target:
      group: apps
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: cachesvc=in-cluster

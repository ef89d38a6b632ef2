# Makes the sidecar an ordinary container. List it after the sidecar component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: move.yaml
    target:
      kind: Deployment
      labelSelector: cachesvc=sidecar

# The example controller, with cachesvc as a native sidecar.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cachesvc-example
resources:
  - example
components:
  - components/sidecar
images:
  # No image is published. Build one, and name it here.
  - name: cachesvc
    newName: cachesvc
    newTag: local

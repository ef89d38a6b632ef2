# The example controller, for whichever namespaces are its tenants. tenant.yaml adds one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cachesvc-tenants
resources:
  - ../example
  - rbac.yaml
components:
  - ../components/sidecar
configMapGenerator:
  - name: cachesvc
    behavior: replace
    files:
      - cachesvc.yaml
    options:
      # The sidecar reloads the file, so a change need not roll the pods.
      disableNameSuffixHash: true
patches:
  - path: controller.yaml
  # It reads nothing in its own namespace.
  - target:
      kind: Role|RoleBinding
    patch: "{$patch: delete, kind: Role, metadata: {name: any}}"
images:
  # No image is published. Build one, and name it here.
  - name: cachesvc
    newName: cachesvc
    newTag: local

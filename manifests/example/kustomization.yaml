# What you bring: a controller, its service account and roles, and the sidecar's configuration.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - service-account.yaml
  - rbac.yaml
  - deployment.yaml
configMapGenerator:
  - name: cachesvc
    files:
      - cachesvc.yaml
    options:
      # The sidecar reloads the file, so a change need not roll the pods.
      disableNameSuffixHash: true

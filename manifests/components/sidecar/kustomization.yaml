# Adds cachesvc to each Deployment labelled `cachesvc: sidecar`, and points its first container at it.
# It expects a ConfigMap named cachesvc, with the key cachesvc.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - client.yaml
components:
  - container
configMapGenerator:
  - name: cachesvc-kubeconfig
    files:
      - kubeconfig
patches:
  - path: sidecar.yaml
    target: &labelled
      kind: Deployment
      labelSelector: cachesvc=sidecar
# A patch would have to know the container's name, or that it already has an env and mounts.
replacements:
  - source:
      name: cachesvc-client
      fieldPath: data.kubeconfig
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.containers.0.env.[name=KUBECONFIG].value
        options:
          create: true
  - source:
      name: cachesvc-client
      fieldPath: data.folder
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.containers.0.volumeMounts.[name=cachesvc-kubeconfig].mountPath
        options:
          create: true
  # Adds to the pod's own list, if it has one.
  - source:
      name: cachesvc-client
      fieldPath: data.localVolumes
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.metadata.annotations.[cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes]
        options:
          create: true
          delimiter: ","
          index: -1

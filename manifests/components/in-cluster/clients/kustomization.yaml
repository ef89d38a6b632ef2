# Points every container at the sidecar. A patch would have to know their names.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - client.yaml
replacements:
  - source:
      name: cachesvc-in-cluster
      fieldPath: spec.env.0
    targets:
      - select: &labelled
          group: apps
          labelSelector: cachesvc=in-cluster
        fieldPaths:
          - spec.template.spec.initContainers.*.env.[name=KUBERNETES_SERVICE_HOST]
          - spec.template.spec.containers.*.env.[name=KUBERNETES_SERVICE_HOST]
        options:
          create: true
  - source:
      name: cachesvc-in-cluster
      fieldPath: spec.env.1
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.initContainers.*.env.[name=KUBERNETES_SERVICE_PORT]
          - spec.template.spec.containers.*.env.[name=KUBERNETES_SERVICE_PORT]
        options:
          create: true
  - source:
      name: cachesvc-in-cluster
      fieldPath: spec.env.2
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.initContainers.*.env.[name=KUBERNETES_SERVICE_PORT_HTTPS]
          - spec.template.spec.containers.*.env.[name=KUBERNETES_SERVICE_PORT_HTTPS]
        options:
          create: true
  - source:
      name: cachesvc-in-cluster
      fieldPath: spec.env.3
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.initContainers.*.env.[name=CACHESVC_URL]
          - spec.template.spec.containers.*.env.[name=CACHESVC_URL]
        options:
          create: true
  # Adds to the pod's own list, if it has one.
  - source:
      name: cachesvc-in-cluster
      fieldPath: spec.localVolumes
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.metadata.annotations.[cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes]
        options:
          create: true
          delimiter: ","
          index: -1
  - &mount
    source:
      name: cachesvc-in-cluster
      fieldPath: spec.mount
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.initContainers.*.volumeMounts.[name=cachesvc-client]
          - spec.template.spec.containers.*.volumeMounts.[name=cachesvc-client]
        options:
          create: true
  # A container that had a mount there must not get the pod's token in its place, and kustomize has no "if".
  # So spoil every mount of that folder, and then mend ours.
  - source:
      name: cachesvc-in-cluster
      fieldPath: spec.refusal.subPath
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.initContainers.*.volumeMounts.[mountPath=/run/secrets/kubernetes.io/serviceaccount].subPath
          - spec.template.spec.containers.*.volumeMounts.[mountPath=/run/secrets/kubernetes.io/serviceaccount].subPath
        options:
          create: true
  - source:
      name: cachesvc-in-cluster
      fieldPath: spec.refusal.mountPath
    targets:
      - select: *labelled
        fieldPaths:
          - spec.template.spec.initContainers.*.volumeMounts.[mountPath=/run/secrets/kubernetes.io/serviceaccount].mountPath
          - spec.template.spec.containers.*.volumeMounts.[mountPath=/run/secrets/kubernetes.io/serviceaccount].mountPath
        options:
          create: true
  - *mount

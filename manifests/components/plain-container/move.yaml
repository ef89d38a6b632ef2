- op: test
  path: /spec/template/spec/initContainers/0/name
  value: cachesvc
- op: remove
  path: /spec/template/spec/initContainers/0/restartPolicy
- op: add
  path: /spec/template/spec/initContainers/0/lifecycle
  value:
    # The kubelet starts containers in order, each after the postStart hook of the one before. Never wait for
    # good: the sidecar may be waiting for a CRD that the controller installs.
    postStart:
      exec:
        command: [sh, -c, "cachesvc wait --url=:9090 --timeout=30s || true"]
    # All containers get SIGTERM together, and the controller still needs the sidecar to release its Lease.
    preStop:
      exec:
        command: [sleep, "15"]
# `kubectl logs` and `exec` would otherwise take the sidecar, which comes first.
- op: copy
  from: /spec/template/spec/containers/0/name
  path: /spec/template/metadata/annotations/kubectl.kubernetes.io~1default-container
- op: move
  from: /spec/template/spec/initContainers/0
  path: /spec/template/spec/containers/0

- op: test
  path: /spec/template/spec/initContainers/0/name
  value: cachesvc
- op: remove
  path: /spec/template/spec/initContainers/0/restartPolicy
# All containers get SIGTERM together, and the controller still needs the sidecar to release its Lease.
- op: add
  path: /spec/template/spec/initContainers/0/lifecycle/preStop
  value:
    exec:
      command: [sleep, "15"]
# The kubelet starts containers in order, each after the postStart hook of the one before.
- op: move
  from: /spec/template/spec/initContainers/0
  path: /spec/template/spec/containers/0

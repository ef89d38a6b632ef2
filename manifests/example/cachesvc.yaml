# After a change here, write rbac.yaml again with the command at its top.
# The example only reads. A controller that writes needs `allowWrites: true`.
resources:
  - resource: v1/configmaps
    namespaces: [cachesvc-example]
  # Cached from whenever its CRD is installed. The cache is ready without it.
  - resource: example.com/v1/greetings
    namespaces: [cachesvc-example]
    optional: true

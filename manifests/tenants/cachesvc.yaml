# After a change here, write rbac.yaml again with the command at its top.
# The example only reads. An operator that writes needs `allowWrites: true`, and its own role in each tenant.
defaults:
  namespaceSelector: example.com/tenant-of=controller
  # A LIST or WATCH of all namespaces gets the tenants alone.
  allNamespaces: merge
resources:
  - v1/configmaps

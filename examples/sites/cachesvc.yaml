allowWrites: true
queues:
  - name: sites
    for: {resource: example.com/v1/sites, predicate: generation}
    # With the selector, nobody else's objects of these kinds are cached.
    children:
      - {resource: apps/v1/deployments, labelSelector: app.kubernetes.io/managed-by=sites}
      - {resource: v1/services, labelSelector: app.kubernetes.io/managed-by=sites}
      - {resource: v1/configmaps, labelSelector: app.kubernetes.io/managed-by=sites}
    # A Site runs again when the Secret or the record that it read changes.
    watches:
      - {resource: v1/secrets, namespaces: [platform], whenRead: true}
      - {resource: v1/configmaps, namespaces: [platform], whenRead: true}
    finalizer: example.com/dns-record
    # In the sidecar's own namespace. Only the replica that holds it hands out work.
    lease: sites

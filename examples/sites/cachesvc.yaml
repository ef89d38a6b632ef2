allowWrites: true
resources:
  # The records. No event of theirs maps to a Site, so it is the resync that repairs them.
  - {resource: v1/configmaps, labelSelector: app.kubernetes.io/managed-by=sites}
queues:
  - name: sites
    # A deletion raises the generation too, so the finalizer runs.
    for: {resource: example.com/v1/sites, predicate: generation}
    owns: [example.com/v1/routes]
    watches:
      # Metadata is enough for a trigger, and keeps every Secret's data out of the cache.
      # The operator's GET of the one it needs is then forwarded.
      - {resource: v1/secrets, metadataOnly: true, referencedBy: spec.secretName}
    resync: 10m
    # A leader whose workers die in mid-claim keeps the Lease for this long. The default is 2m.
    claimTimeout: 30s
    # In the sidecar's own namespace. Only the replica that holds it hands out work.
    lease: sites

"""What the sidecar writes for a claim: children, status, Events and the finalizer."""

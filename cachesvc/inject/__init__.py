"""Adds the sidecar to the workloads of a stream of manifests. It does no I/O."""

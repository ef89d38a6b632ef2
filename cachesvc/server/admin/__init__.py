"""The sidecar's own routes: the admin API, the probes and /metrics."""

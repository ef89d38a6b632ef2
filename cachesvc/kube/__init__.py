"""Kubernetes API semantics as pure functions and values."""

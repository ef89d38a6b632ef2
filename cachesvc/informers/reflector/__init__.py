"""The requests that keep one informer in step with the apiserver."""

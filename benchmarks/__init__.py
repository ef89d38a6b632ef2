"""Measures cachesvc beside the apiserver, kubectl proxy and client-go. Run it with `make bench`."""

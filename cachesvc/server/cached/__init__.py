"""Writes the cache's answers in the apiserver's wire format."""

"""Keeps stores in step with the apiserver, and decides what they may answer."""

"""Talks to the apiserver."""

"""Finds, loads and renews the credentials for the apiserver."""

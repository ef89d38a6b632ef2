"""Starts, shares and stops informers, for the scopes that are requested."""

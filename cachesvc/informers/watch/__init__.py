"""Hands an informer's changes to its subscribers. No I/O."""

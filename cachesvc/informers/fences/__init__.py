"""Fences: what clients have been shown that an informer may not have seen yet. No I/O."""

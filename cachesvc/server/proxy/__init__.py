"""Forwards reads and writes, and tells the cache what their responses show."""

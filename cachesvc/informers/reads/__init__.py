"""Decides each read, waits where that helps, and puts its answer together."""

"""Reads a merged view under two faults at a time, and checks each 200 against what had happened before it."""

"""Objects, indexes and history in memory. No I/O."""

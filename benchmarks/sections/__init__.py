"""One module for each group of measurements. Each has a `run` that yields rows."""

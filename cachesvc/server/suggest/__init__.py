"""The narrowest config for the traffic so far. Only `routes` does I/O."""

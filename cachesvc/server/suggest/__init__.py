"""The narrowest config for the traffic so far. Only `inquiry` and `routes` do I/O."""

"""Who asked for what to be cached, and in which namespaces."""

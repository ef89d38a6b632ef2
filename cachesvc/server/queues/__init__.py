"""The HTTP side of queues: the routes for workers, and writes that bear a claim."""

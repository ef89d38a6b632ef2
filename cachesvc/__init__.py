"""A Kubernetes read cache. The interface is the command line and HTTP: every module here is private."""

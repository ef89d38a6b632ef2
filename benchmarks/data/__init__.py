"""The objects that are measured, and the cluster that holds them."""

"""A real etcd and kube-apiserver on loopback, for the demo, tests and benchmarks."""

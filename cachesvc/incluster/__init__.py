"""What a client's in-cluster configuration needs of the sidecar: a certificate, and a folder to mount."""

"""Random writes, faults and watchers against a real apiserver, for as long as you like."""

"""The parts of `cachesvc run`."""

"""Which informers run, which of them serves each scope, and how watchers move between them."""

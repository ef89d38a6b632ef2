"""Real programs on clusters of their own, whose audit logs count what each costs the apiserver."""

"""The configuration file, variables and flags."""

"""Keeps secrets and credentials out of all that is shown."""

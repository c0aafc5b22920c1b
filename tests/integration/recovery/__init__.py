"""Resuming and repairing runs, and replaying dead letters."""

"""Reads runs, dead letters and shared state from their histories, with no worker."""

"""Reads runs back from Temporal, for clients and for the watcher."""

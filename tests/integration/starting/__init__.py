"""The ways in: the API, triggers, Python and Temporal's own clients."""

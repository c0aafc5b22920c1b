"""Incidents: a project's unresolved runs and dead letters, grouped by cause."""

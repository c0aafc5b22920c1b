"""Figures about many runs."""

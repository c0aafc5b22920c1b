"""Resumes and dead letters."""

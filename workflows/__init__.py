"""Temporal's workflows: the one that carries every run, and those that hold dead letters, inboxes and shared
state.
"""

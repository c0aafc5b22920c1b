"""Deterministic code: the interpreter, and the workflows that run it."""

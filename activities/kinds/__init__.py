"""The built-in step kinds. Each folder's `kind.py` or `kinds.py` is what pyproject.toml's entry points name.

Every command imports those, so they import the rest of their folder only when a step is performed.
"""

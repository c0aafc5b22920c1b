"""Commands for writing and checking flows."""

"""The object store, and what is kept there."""

"""Halted runs in the object store, which can be shown and resumed after Temporal has dropped them."""

"""Commands that act on a run while it is open."""

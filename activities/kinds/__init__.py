"""How each step kind that does I/O is performed."""

"""All I/O: one file per step kind, and the activities that carry steps."""

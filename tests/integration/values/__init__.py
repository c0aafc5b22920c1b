"""Values on their way through a run: exact, large, encrypted or secret."""

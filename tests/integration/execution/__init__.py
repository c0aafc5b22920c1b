"""How runs and shared state are carried on Temporal."""

"""Runs a plan and keeps its journal. It knows nothing of Temporal, and reaches the world through a `Host`."""

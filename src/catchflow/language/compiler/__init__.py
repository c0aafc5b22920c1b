"""From models to a plan."""

"""Commands that deal with failed runs and dead letters."""

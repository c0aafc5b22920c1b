"""The pages that list, replay and discard dead letters."""

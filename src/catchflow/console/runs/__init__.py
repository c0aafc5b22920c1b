"""The pages that list and show runs."""

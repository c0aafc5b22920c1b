"""Commands that start runs, or host the workers that carry them."""

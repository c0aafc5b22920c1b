"""Rules that apply while flows run: errors, retries, limits and shared state."""

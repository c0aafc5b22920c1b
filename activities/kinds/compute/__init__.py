"""The steps that run code: custom steps, scripts and HTML extraction."""

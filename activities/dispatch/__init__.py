"""The activities that carry steps: a segment, and a single step."""

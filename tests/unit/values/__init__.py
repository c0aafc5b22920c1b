"""Expressions, and the encoding and masking of values."""

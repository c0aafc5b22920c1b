"""Reads workflows that somebody wrote by hand, and the reports that a `watch` has made of them."""

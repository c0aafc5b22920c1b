"""The projects in `examples/`, run against local servers."""

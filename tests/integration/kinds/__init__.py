"""The built-in step kinds and notifiers, against real local servers."""

"""One module per command, named after it. A module is imported only when its command runs."""

"""Starting runs, following them and listing them."""

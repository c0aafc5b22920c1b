"""Lists, incidents and statistics of runs."""

"""Where Catchflow runs: the connection to a cluster, the embedded server, and what a worker needs of either."""

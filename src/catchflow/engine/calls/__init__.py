"""Steps that do I/O: their requests, their attempts, and which activity makes them."""

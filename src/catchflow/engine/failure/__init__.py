"""What follows when a step has failed for good."""

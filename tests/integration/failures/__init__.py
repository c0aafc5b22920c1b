"""What a run does about a failure, and who is told."""

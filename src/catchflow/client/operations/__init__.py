"""What a deployment keeps besides runs: shared state, schedules, held webhooks and stored values."""

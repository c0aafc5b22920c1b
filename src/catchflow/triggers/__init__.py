"""What starts flows by itself: schedules, webhooks and queues."""

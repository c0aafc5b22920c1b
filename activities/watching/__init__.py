"""The watcher's activities: finding the runs that can't report themselves, and examining them."""

"""Worker processes that are killed, stopped or strained, and the alerts that follow."""

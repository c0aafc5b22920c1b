"""The installed command, used as a user would."""

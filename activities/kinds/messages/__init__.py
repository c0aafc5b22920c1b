"""The steps that write to people: mail and chat."""

"""The pages that show, start and edit flows."""

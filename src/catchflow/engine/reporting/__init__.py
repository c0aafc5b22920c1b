"""What a run tells Temporal. Its whole state is a fold over these reports, so they are stored formats."""

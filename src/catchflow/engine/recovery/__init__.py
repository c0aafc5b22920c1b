"""What becomes of unfinished work: resumes and dead letters."""

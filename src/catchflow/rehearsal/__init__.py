"""Flow tests: cases that run on the real interpreter, with mocked steps and skipped waits."""

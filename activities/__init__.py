"""All I/O: the step kinds, the activities that carry steps, and the watcher."""

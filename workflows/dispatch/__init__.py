"""How a run's workflow has its work done: segments, single steps and child workflows."""

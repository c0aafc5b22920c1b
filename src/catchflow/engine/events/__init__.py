"""Events from outside. They go to an inbox, which a run shares with its subflows, successors and replays."""

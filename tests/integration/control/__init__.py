"""Steps that steer a flow: cases, groups, loops, rounds and waits."""

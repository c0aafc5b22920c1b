"""Notices the failures that leave no failed run, and hands them to each flow's on-error flow."""

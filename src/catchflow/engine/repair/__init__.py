"""Corrections to a run that has ended, and the reads that it must make again to get any further."""

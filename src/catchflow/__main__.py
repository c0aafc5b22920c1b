"""Lets `python -m catchflow` stand for the `catchflow` command."""

from catchflow.cli import main

main(prog_name="catchflow")

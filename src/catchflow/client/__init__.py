"""Starting, inspecting and recovering runs. The command line is a thin layer over this."""

from catchflow.client.api import Client, connect, run

__all__ = ["Client", "connect", "run"]

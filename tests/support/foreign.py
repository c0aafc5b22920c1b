"""Temporal code that isn't Catchflow's: a worker process, and a client with the SDK's own converter."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

from temporalio.client import Client


@contextmanager
def foreign_worker(count=1):
    """Gives the task queues that it serves."""
    queues = [f"shipping-{uuid.uuid4().hex[:8]}" for _ in range(count)]
    command = [sys.executable, "-P", str(Path(__file__).with_name("foreign_worker.py")), *queues]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield queues
        finally:
            process.kill()


async def plain_client(**options):
    return await Client.connect(os.environ["TEMPORAL_ADDRESS"], **options)

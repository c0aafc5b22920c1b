import os
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def store_outage(client):
    """A file stands where the client's store keeps payloads, so that none can be written or read."""
    folder = Path(os.environ["CATCHFLOW_STORE"], client.cluster.prefix)
    folder.mkdir(parents=True, exist_ok=True)
    aside = folder.rename(folder.with_name("aside"))
    folder.touch()
    try:
        yield
    finally:
        folder.unlink()
        aside.rename(folder)

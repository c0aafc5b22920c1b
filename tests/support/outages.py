import ctypes
import os
from contextlib import contextmanager
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def _swap(one, other):
    """In one step, or a worker could find nothing there and take its objects for lost."""
    failed = ctypes.CDLL(None).renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)
    assert not failed, f"can't swap {one} and {other}"


@contextmanager
def store_outage(client):
    """A file stands where the client's store keeps payloads, so that none can be written or read."""
    folder = Path(os.environ["CATCHFLOW_STORE"], client.cluster.prefix)
    folder.mkdir(parents=True, exist_ok=True)
    (aside := folder.with_name("aside")).touch()
    _swap(folder, aside)
    try:
        yield
    finally:
        _swap(folder, aside)
        aside.unlink()

"""A slow line to a local server."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

PIECE_BYTES, PAUSE_SECONDS = 8192, 0.02


@contextmanager
def slow_line(url, stalls_after=float("inf")):
    """Gives a URL that reaches the same server at 400 KB/s. Each way stops for good after some bytes."""
    listener, sockets = socket.create_server(("127.0.0.1", 0)), []
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * PIECE_BYTES)
    start, _, port = url.rpartition(":")

    def carry(source, target):
        count = 0
        with suppress(OSError):
            while piece := source.recv(PIECE_BYTES):
                if (count := count + len(piece)) > stalls_after:
                    return
                target.sendall(piece)
                time.sleep(PAUSE_SECONDS * len(piece) / PIECE_BYTES)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", int(port)))
                sockets.extend(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield f"{start}:{listener.getsockname()[1]}"
    finally:
        for sock in (listener, *sockets):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()

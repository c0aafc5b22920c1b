"""Stands between a kind and its server, and breaks the line on request."""

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Self


class Relay:
    """Passes TCP on to `server`, which is HOST:PORT. With `hangs_up` it cuts a connection in place of an answer.

    `hangs_up` is given all that the client has sent since the answer before.
    """

    def __init__(self, server: str) -> None:
        host, _, port = server.rpartition(":")
        self._server = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets: list[socket.socket] = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.hangs_up: Callable[[bytes], bool] = lambda asked: False
        # It goes on taking requests, and passes on no answer.
        self.is_silent = False

    def __enter__(self) -> Self:
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.append(self._listener)
        self.cut()
        self._listener.close()

    def cut(self) -> None:
        """End the connections that are open."""
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                self._sockets.append(client)
                Thread(target=self._pass_on, args=(client,), daemon=True).start()

    def _pass_on(self, client: socket.socket) -> None:
        with (
            suppress(OSError),
            client,
            socket.create_connection(self._server) as server,
            selectors.DefaultSelector() as ready,
        ):
            for end in (client, server):
                ready.register(end, selectors.EVENT_READ)
            asked = b""
            while True:
                source = client if ready.select()[0][0].fileobj is client else server
                if not (data := source.recv(2**16)):
                    if source is client or not self.is_silent:
                        return
                    ready.unregister(server)
                elif source is client:
                    asked += data
                    server.sendall(data)
                elif self.hangs_up(asked):
                    return
                elif not self.is_silent:
                    asked = b""
                    client.sendall(data)

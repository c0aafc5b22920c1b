"""Catchflow's conformance tests, against a mock of the help desk."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from catchflow.testing.conformance import NetworkStepTests, Sample


class Desk(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.tickets.append(self.rfile.read(int(self.headers["Content-Length"])))
        answer = b'{"id": 7}'
        self.send_response(201)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


@pytest.fixture
def desk():
    with ThreadingHTTPServer(("127.0.0.1", 0), Desk) as server:
        server.tickets = []
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


class TestTicket(NetworkStepTests):
    kind = "ticket"

    @pytest.fixture
    def sample(self, desk):
        return Sample(
            fields={"connection": "desk", "title": "Disk full"},
            connections={"desk": {"url": "http://$SERVER", "auth": {"bearer": "key-4711"}}},
            server=f"127.0.0.1:{desk.server_port}",
            credentials=["key-4711"],
            writes=lambda: len(desk.tickets),
        )

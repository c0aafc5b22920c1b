"""Catchflow's conformance tests, against a mock of the Events API."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from catchflow.testing.conformance import NetworkStepTests, NotifierTests, Sample

KEY = "0123456789abcdef0123456789abcdef"


class EventsApi(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.events.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(202)
        self.send_header("Content-Length", "0")
        self.end_headers()


class TestPagerDuty(NetworkStepTests, NotifierTests):
    kind = "pagerduty"

    @pytest.fixture
    def sample(self):
        with ThreadingHTTPServer(("127.0.0.1", 0), EventsApi) as server:
            server.events = []
            Thread(target=server.serve_forever, args=(0.01,)).start()
            yield Sample(
                fields={
                    "connection": "events",
                    "routing_key": KEY,
                    "summary": "Disk full",
                    "severity": "info",
                },
                connections={"events": "http://$SERVER/v2/enqueue"},
                server=f"127.0.0.1:{server.server_port}",
                credentials=[KEY],
                writes=lambda: len(server.events),
            )
            server.shutdown()

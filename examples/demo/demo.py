"""Runs order-sync.yaml against a local service whose shop is flaky and whose billing is down, then resumes it."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

alerts: list[dict] = []
order_requests: list[str] = []
billing_is_up = threading.Event()


class Service(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        order_requests.append(self.path)
        self.answer(*((503, {"error": "busy"}) if len(order_requests) < 3 else (200, {"total": 120})))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/alerts":
            alerts.append(body)
            self.answer(200, {})
        else:
            self.answer(
                *((201, {"id": "INV-7"}) if billing_is_up.is_set() else (503, {"error": "maintenance"}))
            )

    def answer(self, status: int, body: dict) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: object) -> None:
        pass


def main(home: str) -> int:
    def catchflow(*args: str) -> int:
        print(f"\n$ catchflow {' '.join(args)}", flush=True)
        command = [sys.executable, "-m", "catchflow", *args]
        return subprocess.call(command, cwd=Path(__file__).parent, env=os.environ | {"CATCHFLOW_HOME": home})

    server = ThreadingHTTPServer(("127.0.0.1", 0), Service)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    given = json.dumps({"base": f"http://127.0.0.1:{server.server_port}"})
    catchflow("run", "order-sync.yaml", "--input", given, "--submission", '{"id": "42"}')
    if not alerts:
        return 1
    run, submission = alerts[0]["flow_run"], alerts[0]["submission"]
    error = {field: run["error"][field] for field in ("step", "code", "status", "attempts", "body")}
    brief = {"flow_run": {"id": run["id"], "status": run["status"], "error": error}, "submission": submission}
    print(f"\nThe alert that was delivered (shortened):\n{json.dumps(brief, indent=2)}\n\nBilling is back.")
    billing_is_up.set()
    return catchflow("resume", run["id"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(scratch))

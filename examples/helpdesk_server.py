"""A pretend help desk for docs/connections.md: an ordinary HTTP API, which knows no toolcell."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

ADDRESS = ("127.0.0.1", 8751)


class HelpDesk(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._answer({"subject": "The printer is on fire"})

    def do_POST(self) -> None:
        reply = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer({"sent_to": reply["to"]})

    def _answer(self, body: dict[str, str]) -> None:
        is_allowed = self.headers["Authorization"] == "Bearer open-sesame"
        self.send_response(200 if is_allowed else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body if is_allowed else {"error": "Wrong token."}).encode())


if __name__ == "__main__":
    HTTPServer(ADDRESS, HelpDesk).serve_forever()

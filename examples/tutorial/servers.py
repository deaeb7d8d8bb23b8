"""Plays the three web servers of docs/tutorial.md, on one loopback port.

Each server runs the version that its file in nodes/ names. Version 2 is broken.
"""

import re
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

HEALTH_PAGES = {"/web1/health": "web1", "/web2/health": "web2", "/web3/status": "web3"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = HEALTH_PAGES.get(self.path)
        if name is None:
            return self.answer(404, "no such page; try " + ", ".join(HEALTH_PAGES))
        settings = (Path(__file__).parent / "nodes" / f"{name}.yml").read_text()
        version = re.findall(r"version: *(.*)", settings)[0].strip("'\"")
        if version == "2":
            return self.answer(500, "version 2 cannot reach its database")
        return self.answer(200, f"{name} runs version {version}")

    def answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(text.encode() + b"\n")

    def log_message(self, *_: object) -> None:
        """Keeps the terminal free for muster's output."""


ThreadingTCPServer.allow_reuse_address = True
ThreadingTCPServer(("127.0.0.1", 8640), Handler).serve_forever()

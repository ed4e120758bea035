#!/usr/bin/python3
"""One tier of the shop. It answers with its host's name, and with what the next tier says."""

import socket
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.request import urlopen


class Tier(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if len(sys.argv) > 1:
            with urlopen(f"http://{sys.argv[1]}/", timeout=30) as upstream:
                rest = upstream.read()
        else:
            rest = b"42 teapots in stock\n"
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"{socket.gethostname()}: ".encode() + rest)


if __name__ == "__main__":
    ThreadingTCPServer.allow_reuse_address = True
    ThreadingTCPServer(("", 80), Tier).serve_forever()

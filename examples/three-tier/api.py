#!/usr/bin/env python3
"""Plays a cloud's key pair API, in JSON, and a DNS provider's, in XML. It listens on loopback, and keeps nothing.

POST /keypairs               makes a key pair, once for each name
GET  /zones                  lists one zone, which is pending for the first two calls
PUT  /zones/ID/records/NAME  sets an address
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import IPv4Address
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

NAMESPACE = "urn:example:dns"
ZONE = "Z1"


@dataclass
class State:
    token: str = ""
    keys: set[str] = field(default_factory=set)
    polls: int = 0
    records: dict[str, IPv4Address] = field(default_factory=dict)

    def is_active(self) -> bool:
        return self.polls > 2


state = State()


def create_key(body: bytes) -> tuple[int, str]:
    name = str(json.loads(body)["keypair"]["name"])
    if name in state.keys:
        return 409, json.dumps({"error": f"the key pair {name} exists"})
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "key")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", key], check=True)
        pair = {"name": name, "private_key": key.read_text(), "public_key": key.with_suffix(".pub").read_text()}
    state.keys.add(name)
    return 201, json.dumps({"keypair": pair})


def list_zones() -> tuple[int, str]:
    state.polls += 1
    records = "".join(f"<a name={quoteattr(name)}>{address}</a>" for name, address in state.records.items())
    zone = f"<name>shop.example</name><state>{'active' if state.is_active() else 'pending'}</state>{records}"
    return 200, f'<zones xmlns="{NAMESPACE}"><zone id="{ZONE}">{zone}</zone></zones>'


def set_record(name: str, body: bytes) -> tuple[int, str]:
    if not state.is_active():
        return 409, "<error>the zone is pending</error>"
    state.records[name] = IPv4Address(ElementTree.fromstring(body).text)
    return 200, "<done/>"


class Api(BaseHTTPRequestHandler):
    def route(self) -> tuple[int, str]:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("X-Auth-Token") != state.token:
            return 401, json.dumps({"error": "the token is wrong"})
        match self.command, self.path.strip("/").split("/"):
            case "POST", ["keypairs"]:
                return create_key(body)
            case "GET", ["zones"]:
                return list_zones()
            case "PUT", ["zones", zone, "records", name] if zone == ZONE:
                return set_record(name, body)
        return 404, json.dumps({"error": "there is no such route"})

    def answer(self) -> None:
        try:
            status, text = self.route()
        except (KeyError, TypeError, ValueError, ElementTree.ParseError) as error:
            status, text = 400, json.dumps({"error": repr(error)})
        self.send_response(status)
        self.send_header("Content-Type", "application/xml" if text.startswith("<") else "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PUT = answer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--token", required=True)
    parser.add_argument("--port", type=int, default=8642)
    options = parser.parse_args()
    state.token = options.token
    HTTPServer(("127.0.0.1", options.port), Api).serve_forever()

"""A Python service. GET /fault/NAME selects a fault, and GET /fault/none removes it."""

import http.server
import os
import socket
import sys
import threading
import time

PORT, UPSTREAM_PORT = map(int, sys.argv[1:3])
fault = "none"
cached_responses: list[bytes] = []
inventory_lock = threading.Lock()


def parse_order() -> int:
    return sum(len(str(number)) for number in range(4000))


def compute_discount(rule_count: int) -> int:
    total = 0
    for rule in range(rule_count):
        total += rule * rule % 7
    return total


def fetch_prices() -> None:
    with socket.create_connection(("127.0.0.1", UPSTREAM_PORT)) as connection:
        connection.sendall(b"s" if fault == "upstream" else b"f")
        connection.recv(1)


def cache_response() -> None:
    cached_responses.append(b"x" * (1 << 20))


def check_signature() -> int:
    digest = 0
    for byte in range(250_000):
        digest = (31 * digest + byte) & 0xffff
    return digest


def write_journal() -> None:
    with open("journal", "wb", buffering=0) as journal:
        for _ in range(20):
            journal.write(bytes(65536))
            os.fsync(journal.fileno())


def update_inventory() -> None:
    with inventory_lock:
        time.sleep(0.08)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        global fault
        if self.path.startswith("/fault/"):
            fault = self.path.removeprefix("/fault/")
            cached_responses.clear()
        else:
            self.handle_order()
        self.send_response(204)
        self.end_headers()

    def handle_order(self) -> None:
        parse_order()
        compute_discount(300_000 if fault == "discount" else 5000)
        fetch_prices()
        if fault == "leak":
            cache_response()
        elif fault == "signature":
            check_signature()
        elif fault == "journal":
            write_journal()
        elif fault == "inventory":
            update_inventory()

    def log_message(self, *arguments: object) -> None:
        pass


http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()

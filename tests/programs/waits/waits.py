"""Scenarios in which Python threads wait. README.md describes the commands."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import queue
import selectors
import socket
import socketserver
import subprocess
import sys
import threading
import time
from typing import Callable

WORKER_COUNT = 4
executor = concurrent.futures.ThreadPoolExecutor(WORKER_COUNT)


def start_loop(function: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start a thread that calls `function` repeatedly."""
    def run_loop() -> None:
        while True:
            function(*arguments)

    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    return thread


def reload_settings(lock: threading.Lock) -> None:
    with lock:
        time.sleep(0.2)
    time.sleep(0.002)


def read_settings(lock: threading.Lock) -> None:
    with lock:
        pass
    time.sleep(0.005)


def start_lock() -> None:
    lock = threading.Lock()
    start_loop(reload_settings, lock)
    for _ in range(WORKER_COUNT):
        start_loop(read_settings, lock)


def call_upstream(connection: socket.socket) -> None:
    connection.sendall(b"?")
    with connection.makefile("rb") as replies:
        replies.read(1)


def start_upstream(port: str, timeout: float | None = None) -> None:
    for _ in range(WORKER_COUNT):
        start_loop(call_upstream, socket.create_connection(("127.0.0.1", int(port)), timeout))


def start_upstream_with_timeout(port: str) -> None:
    start_upstream(port, 600)


def write_journal(fd: int) -> None:
    os.pwrite(fd, bytes(1 << 20), 0)
    os.fsync(fd)


def start_fsync(directory: str) -> None:
    for index in range(WORKER_COUNT):
        start_loop(write_journal, os.open(f"{directory}/{index}", os.O_WRONLY | os.O_CREAT))


def transfer_funds(source: threading.Lock, target: threading.Lock,
                   barrier: threading.Barrier) -> None:
    with source:
        barrier.wait()
        target.acquire()


def refund_payment(source: threading.Lock, target: threading.Lock,
                   barrier: threading.Barrier) -> None:
    with target:
        barrier.wait()
        source.acquire()


def start_deadlock() -> None:
    arguments = threading.Lock(), threading.Lock(), threading.Barrier(2)
    start_loop(transfer_funds, *arguments)
    start_loop(refund_payment, *arguments)


def compute_checksum() -> None:
    checksum = 0
    for value in range(10000):
        checksum = (checksum * 31 + value) % 65521


def start_gil() -> None:
    for _ in range(WORKER_COUNT):
        start_loop(compute_checksum)


def join_thread(thread: threading.Thread) -> None:
    thread.join()


def wait_for_event(event: threading.Event) -> None:
    event.wait()


def acquire_semaphore(semaphore: threading.Semaphore) -> None:
    semaphore.acquire()


def run_process() -> None:
    subprocess.run(["sleep", "0.2"], check=True)


def start_primitives() -> None:
    start_loop(join_thread, start_loop(wait_for_event, threading.Event()))
    start_loop(acquire_semaphore, threading.Semaphore(0))
    start_loop(run_process)


def take_job(jobs: queue.Queue[None]) -> None:
    jobs.get()


def select_events() -> None:
    selectors.DefaultSelector().select()


def run_event_loop() -> None:
    asyncio.new_event_loop().run_forever()


def accept_connection() -> None:
    socket.create_server(("127.0.0.1", 0)).accept()


def serve_requests() -> None:
    socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler).serve_forever()


def start_idle() -> None:
    list(executor.map(time.sleep, [0.01] * WORKER_COUNT))
    start_loop(take_job, queue.Queue())
    for function in select_events, run_event_loop, accept_connection, serve_requests:
        start_loop(function)


def main() -> None:
    for line in sys.stdin:
        scenario, *arguments = line.split()
        globals()[f"start_{scenario}"](*arguments)
        print("started", flush=True)
    os._exit(0)


main()

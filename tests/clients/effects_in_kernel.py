"""Starts processes and makes connections on demand.

Each line of input names a function of this file and its arguments. The result is printed as JSON.
"""

import contextlib
import ctypes
import hashlib
import json
import os
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn, TextIO

connections: dict[str, socket.socket] = {}
workers: list[tuple[TextIO, TextIO]] = []
kept: list[object] = []
sleepers: list[int] = []


def serve(lines: TextIO, results: TextIO) -> None:
    for line in lines:
        name, *arguments = line.split()
        print(json.dumps(globals()[name](*arguments)), file=results, flush=True)


def fork(body: Callable[[], object]) -> int:
    pid = os.fork()
    if pid == 0:
        body()
        os._exit(0)
    return pid


def start_worker() -> None:
    """Starts a child that takes lines through `tell`."""
    ours, theirs = socket.socketpair()

    def work() -> None:
        ours.close()
        workers.clear()
        serve(theirs.makefile("r"), theirs.makefile("w"))

    fork(work)
    theirs.close()
    workers.append((ours.makefile("w"), ours.makefile("r")))


def tell(worker: str, *words: str) -> object:
    lines, results = workers[int(worker)]
    print(*words, file=lines, flush=True)
    return json.loads(results.readline())


# Processes


def run(*command: str) -> None:
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)


def start_sleeper(way: str) -> None:
    def sleep(*before: str) -> NoReturn:
        command = [*before, "sleep", "600"]
        os.execvp(command[0], command)

    def below(forks: int) -> None:
        # Each generation gets a start time of its own.
        time.sleep(0.011)
        os.waitpid(fork(lambda: below(forks - 1) if forks else sleep()), 0)

    def in_thread(body: Callable[[], object]) -> None:
        time.sleep(0.03)
        thread = threading.Thread(target=body)
        thread.start()
        thread.join()

    ways: dict[str, Callable[[], object]] = {
        "plainly": sleep,
        "below_forks": lambda: below(1),
        "deep": lambda: below(13),
        "from_thread": lambda: in_thread(lambda: below(0)),
        "exec_in_thread": lambda: in_thread(sleep),
        "in_namespaces": lambda: sleep("unshare", "--pid", "--time", "--boottime=999999", "--fork"),
    }
    sleepers.append(fork(lambda: (os.close(2), ways[way]())))


def end_sleeper(pid: str) -> None:
    os.kill(int(pid), signal.SIGKILL)
    os.waitpid(sleepers.pop(), 0)


def measure(way: str) -> dict[str, int]:
    """Runs a child that ends in this way, and returns what wait4 says of it."""
    pid = fork(lambda: end(way))
    _, _, usage = os.wait4(pid, 0)
    return {"pid": pid, "cpu_us": round((usage.ru_utime + usage.ru_stime) * 1e6), "peak_kib": usage.ru_maxrss}


def end(way: str) -> None:
    def burn() -> None:
        while time.thread_time() < 0.06:
            hashlib.sha256(bytes(100_000))

    def start(body: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(target=body)
        thread.start()
        return thread

    if way == "threads":
        # One has ended long before the process does, and the others are still there.
        start(burn).join()
        burnt = threading.Barrier(3)
        for _ in range(2):
            start(lambda: (burn(), burnt.wait(), time.sleep(600)))
        burnt.wait()
        os._exit(3)
    elif way == "first_thread_leaves":
        burn()
        start(lambda: (burn(), os._exit(4)))
        ctypes.CDLL(None).pthread_exit(None)
    elif way == "crowd":
        for _ in range(50):
            start(lambda: time.sleep(600))
        os._exit(5)
    elif way == "small":
        os.execvp("false", ["false"])
    elif way == "large":
        # It is freed before the exit.
        len(b"x" * (64 << 20))
        burn()
    else:
        os.kill(os.getpid(), signal.SIGTERM)


# Connections that fail


def silent_port(host: str = "127.0.0.1", port: int = 0) -> int:
    """A port whose queue is full, so that it answers nobody."""
    server = socket.create_server((host, port), backlog=0)
    kept.extend([server, socket.create_connection(server.getsockname())])
    return int(server.getsockname()[1])


def attempt(host: str, port: str, timeout: str) -> float:
    began = time.monotonic()
    try:
        socket.create_connection((host, int(port)), float(timeout)).close()
    except OSError:
        return time.monotonic() - began
    raise AssertionError("it connected")


def attempt_until_tcp_gives_up(port: str) -> None:
    with socket.socket() as client, contextlib.suppress(TimeoutError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 200)
        client.connect(("127.0.0.1", int(port)))


def fall_back() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempt("::1", server.getsockname()[1], "5")
        socket.create_connection(server.getsockname()).close()


def race() -> float:
    """Tries a second address while the first is silent, and returns how long the first was open."""
    port = silent_port("127.0.0.2")
    began = time.monotonic()
    with socket.create_server(("127.0.0.1", port)) as server, socket.socket() as loser:
        loser.setblocking(False)
        loser.connect_ex(("127.0.0.2", port))
        select.select([], [loser], [], 0.15)
        socket.create_connection(server.getsockname()).close()
    return time.monotonic() - began


def retry() -> int:
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        attempt("127.0.0.1", server.getsockname()[1], "5")
        server.listen()
        socket.create_connection(server.getsockname()).close()
        return int(server.getsockname()[1])


# Connections that work


def connect(name: str, transport: str) -> None:
    """Connects to a child that answers each line. The first line starts with `name`."""
    # What the client sends and then gets before its handshake. MySQL's server speaks first.
    request, reply = {"postgresql": (bytes(8), b"S"), "mysql": (bytes(36), bytes(80))}.get(transport, (b"", b""))

    def exchange(sender: socket.socket, receiver: socket.socket, message: bytes) -> None:
        sender.sendall(message)
        assert not message or receiver.recv(len(message)) == message

    def wrap(end: socket.socket, protocol: ssl._SSLMethod) -> socket.socket:
        if transport == "plain":
            return end
        # These ciphers need no certificate.
        context = ssl.SSLContext(protocol)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers("aNULL:@SECLEVEL=0")
        return context.wrap_socket(end, server_side=protocol == ssl.PROTOCOL_TLS_SERVER)

    def answer(accepted: socket.socket) -> None:
        end = wrap(accepted, ssl.PROTOCOL_TLS_SERVER)
        for _ in end.makefile("rb"):
            end.sendall(b"ok\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        accepted, _ = server.accept()
    preamble = [(client, accepted, request), (accepted, client, reply)]
    for step in reversed(preamble) if transport == "mysql" else preamble:
        exchange(*step)
    fork(lambda: answer(accepted))
    accepted.close()
    connections[name] = wrap(client, ssl.PROTOCOL_TLS_CLIENT)
    ask(name, f"{name} / greeting")


def ask(name: str, text: str) -> None:
    connections[name].sendall(f"{text}\n".encode())
    assert connections[name].recv(3) == b"ok\n"


def begin_question(name: str) -> None:
    """Sends a packet that does not end its write, as those of a long message do not."""
    connections[name].send(b"start", socket.MSG_MORE)
    connections[name].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def flood(name: str, times: str, size: str) -> None:
    for _ in range(int(times)):
        ask(name, "x" * int(size))


serve(sys.stdin, sys.stdout)

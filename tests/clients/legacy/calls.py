"""Clients that fork, daemonise, or use a TLS library that overhear does not know: calls.py FUNCTION [ARGUMENT]..."""

import ctypes
import http.client
import json
import os
import random
import socket
import ssl
import sys
import tempfile
import time
from pathlib import Path

SCHEME, _, ADDRESS = os.environ["MOCK_URL"].partition("://")
PORT = int(ADDRESS.rsplit(":", 1)[1])
PATH = "/v1/chat/completions"


def connect():
    return (http.client.HTTPSConnection if SCHEME == "https" else http.client.HTTPConnection)("localhost", PORT)


def body(model):
    return json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello"}]})


def send(connection, model):
    connection.request("POST", PATH, body(model), {"content-type": "application/json"})


def ask(connection, model):
    send(connection, model)
    assert b"usage" in connection.getresponse().read()


def in_child(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def detach():
    for _ in range(2):
        if os.fork():
            os._exit(0)
        os.setsid()


def fork():
    """A child goes on with its parent's connection at once."""
    connection = connect()
    ask(connection, "parent")
    in_child(lambda: [ask(connection, "child") for _ in range(5)])


def daemonise(pause):
    """Sends a request, and double-forks. The daemon reads the answer after `pause` seconds, and calls again."""
    connection = connect()
    send(connection, "parent")
    detach()
    time.sleep(float(pause))
    connection.getresponse().read()
    for _ in range(5):
        ask(connection, "daemon")


def libssl():
    return next(Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines() if "libssl" in line)


def touch():
    """Sets the time of its TLS library between calls on one connection."""
    connection = connect()
    for _ in range(12):
        ask(connection, "touched")
        set_time()


def set_time():
    assert libssl().parent == Path(os.environ["LD_LIBRARY_PATH"]), "it must be the test's own copy"
    os.system(f"touch -m {libssl()}")


def load(is_known):
    """Another copy of libssl. Unless it `is_known`, it lacks the names by which overhear finds its functions."""
    code = libssl().read_bytes()
    # Both prefixes have the same hash, so the dynamic linker still finds the symbols.
    prefix = "SSL_" if is_known else "SSM>"
    if not is_known:
        for name in b"read", b"write":
            code = code.replace(b"\0SSL_" + name, b"\0SSM>" + name)
        code = code.replace(b"ssl/ssl_lib.c", b"tls/tls_lib.c")
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(code)
        file.flush()
        library = ctypes.CDLL(file.name, os.RTLD_DEEPBIND)
    for function in library.TLS_client_method, library.SSL_CTX_new, library.SSL_new:
        function.restype = ctypes.c_void_p
    return library, prefix


def ask_through(loaded, host, model):
    """One call on a connection of its own. `host` is only the name in the hello."""
    library, prefix = loaded
    pointer = ctypes.c_void_p
    tls = pointer(library.SSL_new(pointer(library.SSL_CTX_new(pointer(library.TLS_client_method())))))
    set_host_name = 55
    library.SSL_ctrl(tls, set_host_name, ctypes.c_long(0), host.encode())
    with socket.create_connection(("127.0.0.1", PORT)) as connection:
        library.SSL_set_fd(tls, connection.fileno())
        assert library.SSL_connect(tls) == 1
        head = f"POST {PATH} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\ncontent-length: {len(body(model))}"
        request = f"{head}\r\n\r\n{body(model)}".encode()
        assert library[prefix + "write"](tls, request, len(request)) == len(request)
        buffer = ctypes.create_string_buffer(1 << 16)
        while library[prefix + "read"](tls, buffer, len(buffer)) > 0:
            pass
        library.SSL_free(tls)


def unknown(host):
    """One call that can be read, and then five that cannot."""
    ask(connect(), "read")
    loaded = load(is_known=False)
    for _ in range(5):
        ask_through(loaded, host, "unread")


def mix(seed, steps):
    """Random steps. A call whose model is `unread` has a connection of its own, in an unknown library."""
    choices = random.Random(seed)
    kinds = ["call", "reconnect", "fork", "inherit", "exec", "detach", "touch", "library"]
    kinds += ["unknown"] * (int(seed) % 2 * 3)
    connection = connect()
    for left in reversed(range(int(steps))):
        kind = choices.choice(kinds)
        if kind == "reconnect":
            connection.close()
        elif kind == "fork":
            in_child(lambda: ask(connect(), "fork"))
        elif kind == "inherit":
            in_child(lambda inherited=connection: [ask(inherited, "inherit") for _ in range(2)])
            connection.close()
        elif kind == "exec":
            next_seed = 2 * choices.randrange(1 << 30) + int(seed) % 2
            os.execv(sys.executable, [sys.executable, "-BS", __file__, "mix", str(next_seed), str(left)])
        elif kind == "detach":
            detach()
        elif kind == "touch":
            set_time()
        elif kind == "library":
            ask_through(load(is_known=True), "localhost", "library")
        elif kind == "unknown":
            ask_through(load(is_known=False), "api.openai.com", "unread")
        ask(connection, "call")


def ask_in_tls(raw, calls):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = ssl.create_default_context().wrap_socket(raw, server_hostname="localhost")
    for _ in range(int(calls)):
        ask(connection, "tls")
        time.sleep(0.2)


def paired(path, calls):
    """Calls over a `socketpair`, whose other end it hands to a tunnel. Before that it prints a request on another."""
    output, reader = socket.socketpair()
    output.sendall(f"POST {PATH} HTTP/1.1\r\ncontent-length: {len(body('echo'))}\r\n\r\n{body('echo')}".encode())
    reader.recv(1 << 16)
    near, far = socket.socketpair()
    with socket.socket(socket.AF_UNIX) as control, far:
        control.connect(path)
        socket.send_fds(control, [b"!"], [far.fileno()])
    ask_in_tls(near, calls)


def unix(path, calls):
    """Calls over a Unix socket. The last one is sent in many pieces by one system call, and peeked at."""
    raw = socket.socket(socket.AF_UNIX)
    raw.connect(path)
    if SCHEME == "https":
        ask_in_tls(raw, calls)
        return
    connection = http.client.HTTPConnection("localhost")
    connection.sock = raw
    for _ in range(int(calls) - 1):
        ask(connection, "whole")
    payload = body("pieces").replace("Hello", "Hello " * 20_000)
    request = f"POST {PATH} HTTP/1.1\r\nconnection: close\r\ncontent-length: {len(payload)}\r\n\r\n{payload}".encode()
    pieces = [request[:3], b"", request[3:20]] + [request[at : at + 3000] for at in range(20, len(request), 3000)]
    assert raw.sendmsg(pieces) == len(request)
    raw.recv(100, socket.MSG_PEEK)
    while raw.recvmsg_into([bytearray(7), bytearray(50), bytearray(200)])[0]:
        pass


def idle(pem):
    """Makes a handshake with itself, and waits for longer than overhear does before it warns."""
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(pem)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ends = [socket.create_connection(listener.getsockname()), listener.accept()[0]]
    for end in ends:
        end.setblocking(False)
    waiting = [
        ssl.create_default_context().wrap_socket(ends[0], server_hostname="localhost", do_handshake_on_connect=False),
        serving.wrap_socket(ends[1], server_side=True, do_handshake_on_connect=False),
    ]
    finished = []
    while waiting:
        end = waiting.pop(0)
        try:
            end.do_handshake()
            finished.append(end)
        except ssl.SSLWantReadError:
            waiting.append(end)
            time.sleep(0.001)
    time.sleep(2.5)


globals()[sys.argv[1]](*sys.argv[2:])

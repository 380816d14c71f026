"""`requests_tool.py CASE` makes HTTP requests inside a tool, to the mock and to a slow server of its own."""

import contextlib
import json
import os
import socket
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import one_tool

MOCK = os.environ["MOCK_URL"]
MEBIBYTE = bytes(1 << 20)


def fetch(url, body=None, method=None, **headers):
    with contextlib.suppress(OSError), urlopen(Request(url, body, headers, method=method)) as reply:
        reply.read()


def kinds(item):
    fetch(f"{MOCK}/download/1000?{urlencode({'q': item, 'key': 'MARKER-query'})}", Authorization="MARKER-header")
    fetch(f"{MOCK}/MARKER-path", json.dumps({"q": item, "note": "MARKER-body"}).encode())
    fetch(f"{MOCK}/MARKER-path", method="DELETE", Host="MARKER-user:MARKER-password@shop.test")
    fetch(f"{MOCK}/v1/traces", b"{}")
    fetch(f"{MOCK}/v1/messages/count_tokens", b"{}")
    fetch(f"{MOCK}/mcp", b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}')


def serve(listener):
    """Sends 15 MiB over a second and a half, with a length and then in chunks, and then hangs up."""
    client, _ = listener.accept()
    for head, piece, end in [
        (b"content-length: %d" % (15 << 20), MEBIBYTE, b""),
        (b"transfer-encoding: chunked", b"100000\r\n" + MEBIBYTE + b"\r\n", b"0\r\n\r\n"),
    ]:
        client.recv(4096)
        client.sendall(b"HTTP/1.1 200 OK\r\n" + head + b"\r\n\r\n")
        for _ in range(15):
            time.sleep(0.1)
            client.sendall(piece)
        client.sendall(end)
    client.recv(4096)


def downloads(_):
    connection = HTTPConnection("127.0.0.1", int(sys.argv[2]))
    for _ in range(3):
        start = time.monotonic()
        connection.request("GET", "/")
        with contextlib.suppress(OSError):
            connection.getresponse().read()
            print(time.monotonic() - start)
            time.sleep(1)


if sys.argv[1] == "serve":
    with socket.create_server(("127.0.0.1", int(sys.argv[2]))) as server:
        print("listening", flush=True)
        serve(server)
else:
    one_tool.run({"kinds": kinds, "downloads": downloads}[sys.argv[1]])

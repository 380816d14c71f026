"""What programs do around their model calls, on the standard library alone: habits.py FUNCTION [ARGUMENT]..."""

import asyncio
import http.client
import json
import os
import signal
import socket
import ssl
import sys
from pathlib import Path

PORT = int(os.environ["MOCK_URL"].rsplit(":", 1)[1])


def connect():
    return http.client.HTTPSConnection("localhost", PORT)


def body(model, **more):
    return json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello"}], **more})


def ask(connection, model, **more):
    connection.request("POST", "/v1/chat/completions", body(model, **more), {"content-type": "application/json"})
    return connection.getresponse()


def fork():
    """A parent that has used TLS forks a child, which outlives a grandchild."""
    ask(connect(), "parent").read()
    for name in "child", "grandchild":
        if os.fork():
            assert os.wait()[1] == 0
            break
        ask(connect(), name).read()
    ask(connect(), "afterwards").read()


def give_up():
    """Reads the start of a stream, and closes it. Then the same, and exits."""
    connection = connect()
    response = ask(connection, "closed", stream=True)
    response.readline()
    response.close()
    connection.close()
    kept = ask(connect(), "exited", stream=True)
    kept.readline()
    os._exit(0)


def download(size):
    """Calls before and after two downloads, all on one connection. Waits for a line at both ends."""
    connection = connect()
    ask(connection, "before").read()
    print("ready.", flush=True)
    sys.stdin.readline()
    buffer = bytearray(1 << 20)
    for query in "", "?chunked":
        connection.request("GET", f"/download/{size}{query}")
        response = connection.getresponse()
        assert sum(iter(lambda response=response: response.readinto(buffer), 0)) == int(size)
        ask(connection, "after").read()
    print("downloaded.", flush=True)
    sys.stdin.readline()


def daemonise():
    """Connects and forks. The child makes the handshake once its parent has gone."""
    connection = socket.create_connection(("127.0.0.1", PORT))
    parent = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == parent:
        os.sched_yield()
    client = http.client.HTTPConnection("localhost")
    client.sock = ssl.create_default_context().wrap_socket(connection, server_hostname="localhost")
    client.request("POST", "/v1/chat/completions", body("daemon"))
    client.getresponse().read()


def supervise(cgroup):
    """Moves a fork into a cgroup, as a supervisor does before an exec. Then calls on an older, plain connection."""
    connection = http.client.HTTPConnection("localhost", PORT)
    connection.connect()
    if not (child := os.fork()):
        signal.pause()
    Path(cgroup, "cgroup.procs").write_text(str(child))
    print("ready.", flush=True)
    input()
    ask(connection, "outside").read()
    print("answer 1.", flush=True)


def serve(pem):
    """An asyncio TLS server that calls the model while it serves a request, and its own caller."""

    async def exchange(port, host, path, payload):
        reader, writer = await asyncio.open_connection("localhost", port, ssl=True)
        head = f"POST {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\ncontent-length: {len(payload)}"
        writer.write(f"{head}\r\n\r\n{payload}".encode())
        assert (await reader.read()).startswith(b"HTTP/1.1 200")

    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await exchange(PORT, "api.openai.com", "/v1/chat/completions", body("gpt-4o"))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    async def main():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        server = await asyncio.start_server(handle, "127.0.0.1", 0, ssl=context)
        port = server.sockets[0].getsockname()[1]
        await asyncio.gather(*(exchange(port, "shop.example", "/ask", "") for _ in range(3)))

    asyncio.run(main())


globals()[sys.argv[1]](*sys.argv[2:])

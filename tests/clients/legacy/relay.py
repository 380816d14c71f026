"""Servers that pass bytes on to the mock, and print `ready.` when they listen: relay.py FUNCTION [ARGUMENT]..."""

import asyncio
import os
import socket
import ssl
import sys

PORT = int(os.environ["MOCK_URL"].rsplit(":", 1)[1])


async def pump(reader, writer):
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    except OSError:
        pass
    writer.close()


async def relay(reader, writer):
    upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", PORT)
    await asyncio.gather(pump(reader, upstream_writer), pump(upstream_reader, writer))


def serve(start):
    async def main():
        server = await start()
        print("ready.", flush=True)
        await server.serve_forever()

    asyncio.run(main())


def unix(path):
    serve(lambda: asyncio.start_unix_server(relay, path))


def tunnel(path):
    """Relays the one socket that a client hands to it."""

    async def main(handed):
        await relay(*await asyncio.open_unix_connection(sock=socket.socket(fileno=handed)))

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        print("ready.", flush=True)
        asyncio.run(main(socket.recv_fds(listener.accept()[0], 1, 1)[1][0]))


def proxy(port, pem):
    """An HTTPS proxy."""

    async def connect(reader, writer):
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"CONNECT ")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await relay(reader, writer)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    serve(lambda: asyncio.start_server(connect, "127.0.0.1", int(port), ssl=context))


def daemon(port):
    """Listens and then double-forks. Like nginx, the daemon only accepts, and asks nothing about its listener."""
    listener = socket.create_server(("127.0.0.1", int(port)))
    for _ in range(2):
        parent = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == parent:
            os.sched_yield()
    print("ready.", flush=True)

    async def handle(connection):
        await relay(*await asyncio.open_connection(sock=connection))

    while True:
        asyncio.run(handle(listener.accept()[0]))


def inherited():
    """Serves on the listener that is its descriptor 3."""
    serve(lambda: asyncio.start_server(relay, sock=socket.socket(fileno=3)))


def idle():
    """Takes up the listener that is its descriptor 3, and leaves its connections to others."""
    with socket.socket(fileno=3):
        print("ready.", flush=True)
        input()


globals()[sys.argv[1]](*sys.argv[2:])

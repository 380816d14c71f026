"""A web server that calls no model: shop.py REDIS_PORT PAYMENTS_PORT. It prints `PID PORT started.`.

Each request takes two Redis commands on a pooled connection. One in a hundred also posts to a payment service,
which is what makes a process look like an agent to the kernel programs.
"""

import asyncio
import itertools
import json
import os
import sys

POOL_SIZE = 8
pool = asyncio.Queue()
serials = itertools.count()


async def command(connection, *words):
    reader, writer = connection
    writer.write((f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode())
    return int((await reader.readline())[1:])


async def pay():
    reader, writer = await asyncio.open_connection("127.0.0.1", sys.argv[2])
    body = '{"amount": 1200}'
    head = f"POST /charges HTTP/1.1\r\nhost: pay.example\r\nconnection: close\r\ncontent-length: {len(body)}"
    writer.write(f"{head}\r\n\r\n{body}".encode())
    await reader.read()
    writer.close()


async def serve(reader, writer):
    while line := await reader.readline():
        await reader.readuntil(b"\r\n\r\n")
        item = line.split()[1].decode()
        connection = await pool.get()
        stock = {"views": await command(connection, "INCR", item), "sold": await command(connection, "EXISTS", "sold")}
        pool.put_nowait(connection)
        if next(serials) % 100 == 0:
            await pay()
        body = json.dumps(stock).ljust(200)
        writer.write(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())


async def main():
    for _ in range(POOL_SIZE):
        pool.put_nowait(await asyncio.open_connection("127.0.0.1", sys.argv[1]))
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(os.getpid(), server.sockets[0].getsockname()[1], "started.", flush=True)
    await server.serve_forever()


asyncio.run(main())

"""`mcp_agent.py stdio|relay|http|https PEM` starts an MCP server, and uses it for one turn under each protocol mode.

Prints, for each `lookup`, when the client called, when the tool started and ended, and when the call returned.
"""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters
from openai import AsyncOpenAI

SERVER = [sys.executable, "-B", str(Path(__file__).with_name("mcp_server.py"))]
# Stands between client and server, as a container runtime's client does.
RELAY = """
import subprocess, sys, threading
server = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
def copy(source, sink):
    for line in source:
        sink.write(line)
        sink.flush()
    sink.close()
threading.Thread(target=copy, args=(sys.stdin.buffer, server.stdin)).start()
copy(server.stdout, sys.stdout.buffer)
"""


@contextlib.contextmanager
def start_server(transport, pem):
    if transport in ("stdio", "relay"):
        command = [sys.executable, "-c", RELAY, *SERVER] if transport == "relay" else SERVER
        yield StdioServerParameters(command=command[0], args=command[1:])
        return
    with tempfile.NamedTemporaryFile("r") as port_file:
        server = subprocess.Popen([*SERVER, port_file.name, *([pem] if transport == "https" else [])])
        try:
            while not (port := port_file.read().strip()) and server.poll() is None:
                time.sleep(0.02)
            yield f"{transport}://127.0.0.1:{port}/mcp"
        finally:
            server.terminate()
            server.wait()


async def call(client, name, arguments):
    called = time.time_ns()
    result = await client.call_tool(name, arguments)
    if not result.is_error:
        print(json.dumps([called, *map(int, result.content[0].text.split()), time.time_ns()]))
    return result.content[0].text


async def turn(client):
    model = AsyncOpenAI()
    listed = (await client.list_tools()).tools
    tools = [{"type": "function", "function": {"name": f"test_{t.name}", "parameters": t.input_schema}} for t in listed]
    messages = [{"role": "user", "content": "Look it up."}]
    while True:
        message = (await model.chat.completions.create(model="lead", messages=messages, tools=tools)).choices[0].message
        messages.append(message)
        if not message.tool_calls:
            return
        for asked in message.tool_calls:
            # Time that an inferred span would include.
            await asyncio.sleep(0.1)
            result = await call(client, asked.function.name.removeprefix("test_"), json.loads(asked.function.arguments))
            messages.append({"role": "tool", "tool_call_id": asked.id, "content": result})


async def main(transport, pem):
    with start_server(transport, pem) as server:
        for mode in ("2026-07-28", "legacy"):
            async with Client(server, mode=mode) as client:
                await turn(client)
                await call(client, "lookup", {"key": "no model asked for this"})


asyncio.run(main(*sys.argv[1:]))

"""An MCP server on stdio, or on HTTP with `PORT_FILE [PEM]`. Its tool reports when it really ran."""

import asyncio
import socket
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server import MCPServer

server = MCPServer("test", log_level="CRITICAL")


@server.tool()
async def lookup(key: str) -> str:
    """Looks a key up."""
    start = time.time_ns()
    await asyncio.sleep(0.05)
    return f"{start} {time.time_ns()}"


@server.tool()
def broken() -> str:
    """Fails."""
    raise ValueError("it broke")


def serve(port_file, pem=None):
    listener = socket.create_server(("127.0.0.1", 0))
    Path(port_file).write_text(f"{listener.getsockname()[1]}\n")
    config = uvicorn.Config(server.streamable_http_app(), ssl_certfile=pem, log_level="critical")
    uvicorn.Server(config).run([listener])


if sys.argv[1:]:
    serve(*sys.argv[1:])
else:
    server.run()

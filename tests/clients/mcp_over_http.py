"""The MCP SDK's server and client on port 8000. Usage: mcp_over_http.py serve|call sse|streamable-http"""

import asyncio
import sys

from mcp import Client
from mcp.client.sse import sse_client
from mcp.server.mcpserver import MCPServer

server = MCPServer("sums")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def fail() -> int:
    raise ValueError("on purpose")


async def call(transport):
    url = "http://127.0.0.1:8000"
    async with Client(sse_client(f"{url}/sse") if transport == "sse" else f"{url}/mcp") as client:
        await client.list_tools()
        assert (await client.call_tool("add", {"a": 2, "b": 3})).content[0].text == "5"
        assert (await client.call_tool("fail", {})).is_error


if sys.argv[1] == "serve":
    server.run(sys.argv[2], port=8000)
else:
    asyncio.run(call(sys.argv[2]))

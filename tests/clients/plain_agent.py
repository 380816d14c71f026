"""An agent on the standard library alone. Usage: plain_agent.py TURNS [--tls12] [--pause]

Each turn asks, runs the tools that the model wants, and asks again. Turns differ in streaming and size,
and every fourth takes a new connection. With --pause it waits for a line before each connection closes.
"""

import http.client
import json
import os
import ssl
import sys
import urllib.parse

URL = urllib.parse.urlsplit(os.environ["MOCK_URL"])
TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}]


def connect():
    if URL.scheme == "http":
        return http.client.HTTPConnection(URL.netloc)
    context = ssl.create_default_context()
    if "--tls12" in sys.argv:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    return http.client.HTTPSConnection(URL.netloc, context=context)


def ask(connection, messages, stream):
    """Returns the ids of the tool calls in the answer."""
    body = {"model": "gpt-4o", "messages": messages, "tools": TOOLS, "stream": stream}
    if stream:
        body["stream_options"] = {"include_usage": True}
    headers = {"content-type": "application/json", "authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    connection.request("POST", "/v1/chat/completions", json.dumps(body).encode(), headers)
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status == 200, text
    parts = [line[6:] for line in text.splitlines() if line.startswith("data: {")] if stream else [text]
    choices = [choice for part in parts if "tool_calls" in part for choice in json.loads(part)["choices"]]
    calls = [call for choice in choices for call in choice["delta" if stream else "message"].get("tool_calls") or []]
    return [call["id"] for call in calls if call.get("id")]


def turn(connection, number):
    messages = [{"role": "user", "content": f"Question {number}. " + "word " * (number % 3 * 20_000)}]
    while ids := ask(connection, messages, stream=number % 2 == 1):
        function = {"name": "lookup", "arguments": "{}"}
        calls = [{"id": id, "type": "function", "function": function} for id in ids]
        messages.append({"role": "assistant", "tool_calls": calls})
        messages.extend({"role": "tool", "tool_call_id": id, "content": "found"} for id in ids)


turns = int(sys.argv[1])
for first in range(0, turns, 4):
    connection = connect()
    for number in range(first, min(first + 4, turns)):
        turn(connection, number)
    if "--pause" in sys.argv:
        sys.stdin.readline()
    connection.close()

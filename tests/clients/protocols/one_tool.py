"""An agent on the standard library whose one tool is a given function."""

import json
import os
from urllib.request import Request, urlopen

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]


def post(path, **request):
    url = f"{os.environ['MOCK_URL']}/v1/{path}"
    with urlopen(Request(url, json.dumps(request).encode(), {"content-type": "application/json"})) as reply:
        return json.load(reply)


def chat(messages, **options):
    return post("chat/completions", model="lead", messages=messages, **options)["choices"][0]["message"]


def run(tool):
    messages = [{"role": "user", "content": "What is in stock?"}]
    while calls := (message := chat(messages, tools=TOOLS)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            tool(json.loads(call["function"]["arguments"])["item"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Three are left."})

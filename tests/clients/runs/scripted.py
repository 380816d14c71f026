"""`scripted.py PATTERN` is a small agent on the standard library, which calls a model in that pattern."""

import json
import os
import sys
from urllib.request import Request, urlopen

TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
LESSON = "Use this format:\nAction: a tool\nAction Input: its input\nObservation: its result\nFinal Answer: yours"


def post(path, **request):
    body = json.dumps(request).encode()
    with urlopen(Request(f"{os.environ['MOCK_URL']}/v1/{path}", body, {"content-type": "application/json"})) as reply:
        return json.load(reply)


def chat(model, messages, **options):
    return post("chat/completions", model=model, messages=messages, **options)["choices"][0]["message"]


def said(text):
    return [{"role": "user", "content": text}]


def loop(tool):
    messages = said("Why is the site down?")
    while calls := (message := chat("lead", messages, tools=TOOLS)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            result = tool(json.loads(call["function"]["arguments"])["query"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def research(query):
    post("embeddings", model="embedder", input=query)
    return chat("helper", said(f"Research this: {query}"))["content"]


def wait_for_a_line(_):
    print("the tool is open", flush=True)
    return input()


def react():
    prompt = f"{LESSON}\n\nQuestion: Why is the site down?\nThought:"
    while "Action:" in (text := chat("lead", said(prompt))["content"]):
        prompt += f"{text}\nObservation: Error: the index is down\nThought:"


PATTERNS = {
    "ask": lambda: chat("helper", said(sys.argv[2])),
    "fruitless": lambda: loop(lambda _: "No results."),
    "react": react,
    "research": lambda: loop(research),
    "wait": lambda: loop(wait_for_a_line),
}
PATTERNS[sys.argv[1]]()

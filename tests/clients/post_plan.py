"""Posts the requests in a JSON file to the mock, on one connection, and answers the tools that it asks for.

The file has `requests` (each with `body`, and perhaps `path` and `headers`), and perhaps `rate`, in requests a second.
With `hold` set, the program prints "posted" and then waits for its input to end. Further arguments are ignored.
"""

import http.client
import json
import os
import sys
import time
from pathlib import Path

plan = json.loads(Path(sys.argv[1]).read_text())
connection = http.client.HTTPSConnection(os.environ["MOCK_URL"].removeprefix("https://"))
began = time.monotonic()
for number, request in enumerate(plan["requests"]):
    if "rate" in plan:
        time.sleep(max(0, began + number / plan["rate"] - time.monotonic()))
    body = request["body"]
    while True:
        headers = {"content-type": "application/json"} | request.get("headers", {})
        connection.request("POST", request.get("path", "/v1/chat/completions"), json.dumps(body).encode(), headers)
        message = json.loads(connection.getresponse().read()).get("choices", [{}])[0].get("message", {})
        if not message.get("tool_calls"):
            break
        body["messages"].append(message)
        for call in message["tool_calls"]:
            result = request.get("result", "Nothing found.")
            body["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": result})
if plan.get("hold"):
    print("posted", flush=True)
    sys.stdin.read()

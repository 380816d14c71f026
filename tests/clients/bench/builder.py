"""An agent with one tool, which runs make.

For the line `N JOBS RECIPE` it makes one run, in which the recipe is run so often, and prints `built N SECONDS.`.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = http.client.HTTPSConnection("localhost", int(os.environ["MOCK_URL"].rsplit(":", 1)[1]))


def ask(messages):
    tools = [{"type": "function", "function": {"name": "build"}}]
    body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": tools})
    MODEL.request("POST", "/v1/chat/completions", body, {"content-type": "application/json"})
    return json.load(MODEL.getresponse())["choices"][0]["message"]


def build(jobs, recipe):
    with tempfile.TemporaryDirectory() as folder:
        targets = " ".join(f"job{number}" for number in range(jobs))
        Path(folder, "Makefile").write_text(f".PHONY: all {targets}\nall: {targets}\n{targets}:\n\t{recipe}\n")
        began = time.perf_counter()
        subprocess.run(["make", "--silent", f"--jobs={os.cpu_count()}"], cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - began


for line in sys.stdin:
    serial, jobs, recipe = line.split(maxsplit=2)
    messages = [{"role": "user", "content": f"Make build {serial}."}]
    messages.append(ask(messages))
    seconds = build(int(jobs), recipe)
    ask([*messages, {"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"], "content": "It is built."}])
    print(f"built {serial} {seconds}.", flush=True)

"""An agent on the openai package that runs its tools in parallel, then answers from a search.

Arguments: the URL of services.py, then any command to run in its place when it is done.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from openai import OpenAI

client = OpenAI()
site, *sequel = sys.argv[1:]


def fetch(path, body=None):
    request = Request(site + path, body and json.dumps(body).encode(), {"content-type": "application/json"})
    try:
        return json.load(urlopen(request))
    except HTTPError as error:
        return f"Error: {error.code}"


def use(call):
    [argument] = json.loads(call.function.arguments).values()
    if call.function.name in ("weather", "stock"):
        content = fetch(f"/{call.function.name}/{argument}")
    else:
        content = subprocess.run(argument, shell=True, capture_output=True, text=True, check=False).stderr or "done"
    return {"role": "tool", "tool_call_id": call.id, "content": content}


def run_errands():
    tools = [{"type": "function", "function": {"name": name}} for name in ("weather", "stock", "shell", "build")]
    messages = [{"role": "system", "content": "You keep a shop."}, {"role": "user", "content": "Run the errands."}]
    reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
    with ThreadPoolExecutor(4) as pool:
        messages += [reply, *pool.map(use, reply.tool_calls)]
    client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)


def search(collection, vector):
    found = fetch(f"/collections/{collection}/points/query", {"query": vector, "limit": 4, "with_payload": True})
    return [point["payload"]["text"] for point in found["result"]["points"]]


def answer(question):
    vector = client.embeddings.create(model="text-embedding-3-small", input=question).data[0].embedding
    prompt = "\n".join([question, *search("policies", vector)])
    # This stream has no usage.
    list(client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": prompt}], stream=True))


run_errands()
answer("How long does a refund take?")
search("archive", [0.25, 0.75])
fetch("/v1/sculptures", {"model": "chisel-1", "prompt": "A horse"})
if sequel:
    os.execvp(sequel[0], sequel)

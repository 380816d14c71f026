"""Starts a LiteLLM proxy that translates to Anthropic's API, and makes agent turns and plain calls through it."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from openai import AsyncOpenAI

TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object", "properties": {}}}}]
MODELS = {"smart": "anthropic/claude-sonnet-4-5", "fast": "openai/gpt-4o", "vectors": "openai/text-embedding-3-small"}


async def turn(client, model):
    messages = [{"role": "user", "content": "Why is the site down?"}]
    message = (await client.chat.completions.create(model=model, messages=messages, tools=TOOLS)).choices[0].message
    messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Found."}]
    # Without `include_usage`, only the proxy is told this call's tokens.
    async for _ in await client.chat.completions.create(model=model, messages=messages, tools=TOOLS, stream=True):
        pass


async def use(port):
    client = AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1")
    await turn(client, "smart")
    await turn(client, "fast")
    await client.embeddings.create(model="vectors", input=["A text"])
    await client.responses.create(model="smart", input="Another API")
    same = [{"role": "user", "content": "The same, at once"}]
    await asyncio.gather(*(client.chat.completions.create(model="smart", messages=same) for _ in range(20)))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
    models = [{"model_name": name, "litellm_params": {"model": model}} for name, model in MODELS.items()]
    json.dump({"model_list": models, "general_settings": {"master_key": os.environ["OPENAI_API_KEY"]}}, config)
    config.flush()
    options = ["--config", config.name, "--host", "127.0.0.1", "--port", "4000"]
    env = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False"}
    proxy = subprocess.Popen([Path(sys.executable).with_name("litellm"), *options], env=env)
    try:
        while proxy.poll() is None and not is_listening(4000):
            time.sleep(0.2)
        asyncio.run(use(4000))
    finally:
        proxy.terminate()
        proxy.wait()

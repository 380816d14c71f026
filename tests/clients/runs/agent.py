"""A plain tool loop on the OpenAI SDK. `agent.py USERS TURNS` prints each run's response and call ids."""

import asyncio
import json
import sys

from openai import AsyncOpenAI

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("search_cmdb", "ask_researcher")
]
client = AsyncOpenAI()


async def ask_researcher(question):
    """A sub-agent that drafts an answer and then checks it."""
    messages = [{"role": "system", "content": "You research."}]
    for text in (question, "Check that."):
        messages.append({"role": "user", "content": text})
        response = await client.chat.completions.create(model="researcher", messages=messages)
        messages.append(response.choices[0].message)
    return response.choices[0].message.content


async def run(messages):
    ids = []
    while True:
        response = await client.chat.completions.create(model="lead", messages=messages, tools=TOOLS)
        message = response.choices[0].message
        ids.append(response.id)
        messages.append(message.to_dict())
        if not message.tool_calls:
            return ids
        for call in message.tool_calls:
            result = "Found."
            if call.function.name == "ask_researcher":
                result = await ask_researcher(**json.loads(call.function.arguments))
            ids.append(call.id)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def user(turns):
    messages = [{"role": "system", "content": "You lead."}]
    for _ in range(turns):
        messages.append({"role": "user", "content": "Why is the site down?"})
        print(json.dumps(await run(messages)))


async def main(users=1, turns=1):
    await asyncio.gather(*(user(turns) for _ in range(users)))


asyncio.run(main(*map(int, sys.argv[1:])))

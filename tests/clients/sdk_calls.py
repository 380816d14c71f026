"""Calls OpenAI and Anthropic through their SDKs: sdk_calls.py {sync,asyncio,large}."""

import asyncio
import sys

import anthropic
import openai

CONCURRENT = 50
TOOL = {"name": "weather", "description": "Today's weather"}
OPENAI_STREAM = {"stream": True, "stream_options": {"include_usage": True}}


def openai_request(text):
    tools = [{"type": "function", "function": TOOL}]
    return {"model": "gpt-4o", "temperature": 0.5, "tools": tools, "messages": [{"role": "user", "content": text}]}


def anthropic_request(text):
    tools = [TOOL | {"input_schema": {"type": "object"}}]
    messages = [{"role": "user", "content": text}]
    return {"model": "claude-sonnet-4-5", "max_tokens": 99, "tools": tools, "messages": messages}


def apis(openai_client, anthropic_client):
    """Each as its method, its request and the arguments that ask for a stream."""
    return [
        (openai_client.chat.completions.create, openai_request, OPENAI_STREAM),
        (anthropic_client.messages.create, anthropic_request, {"stream": True}),
    ]


def texts(kind):
    return [f"{kind} {'word ' * index}" for index in range(CONCURRENT)]


def blocking():
    for create, request, stream in apis(openai.OpenAI(), anthropic.Anthropic()):
        create(**request("alone"))
        # One thread holds them all open, and takes an event from each in turn.
        streams = [iter(create(**request(text), **stream)) for text in texts("open")]
        while streams:
            streams = [events for events in streams if next(events, None) is not None]


async def concurrent():
    async def drain(pending):
        async for _ in await pending:
            pass

    for create, request, stream in apis(openai.AsyncOpenAI(), anthropic.AsyncAnthropic()):
        await asyncio.gather(*(create(**request(text)) for text in texts("together")))
        await asyncio.gather(*(drain(create(**request(text), **stream)) for text in texts("together")))


def large():
    for create, request, stream in apis(openai.OpenAI(), anthropic.Anthropic()):
        assert sum(1 for _ in create(**request("word " * 800_000), **stream)) > 1000


{"sync": blocking, "asyncio": lambda: asyncio.run(concurrent()), "large": large}[sys.argv[1]]()

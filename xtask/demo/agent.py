"""An ordinary tool-using agent with a sub-agent. Nothing in it knows about overhear."""

import json
import time
from collections.abc import Callable

from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam

Tool = Callable[[str], str]
client = OpenAI()


def query_metrics(query: str) -> str:
    """Runs a query on the metrics store."""
    time.sleep(0.25)
    return f"{query}: p99 rose from 180 ms to 2.4 s at 14:05"


def list_deploys(query: str) -> str:
    """Lists a service's recent deploys."""
    time.sleep(0.15)
    return f"{query}: v412 at 14:03, v411 yesterday"


def read_diff(query: str) -> str:
    """Shows what a release changed."""
    time.sleep(0.3)
    return f"{query}: db.pool_size 50 -> 5"


def ask_reviewer(query: str) -> str:
    """Asks a code reviewer."""
    return run("gpt-4o-mini", "You review code changes.", query, [read_diff])


def describe(tool: Tool) -> ChatCompletionFunctionToolParam:
    schema: dict[str, object] = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    return {
        "type": "function",
        "function": {"name": tool.__name__, "description": tool.__doc__ or "", "parameters": schema},
    }


def run(model: str, instructions: str, question: str, tools: list[Tool]) -> str:
    by_name = {tool.__name__: tool for tool in tools}
    messages: list[ChatCompletionMessageParam] = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": question},
    ]
    while True:
        with client.chat.completions.stream(
            model=model, messages=messages, tools=map(describe, tools), stream_options={"include_usage": True}
        ) as stream:
            message = stream.get_final_completion().choices[0].message
        if not message.tool_calls:
            return message.content or ""
        for call in message.tool_calls:
            name, arguments = call.function.name, call.function.arguments
            result = by_name[name](json.loads(arguments)["query"])
            messages += [
                {
                    "role": "assistant",
                    "tool_calls": [
                        {"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}
                    ],
                },
                {"role": "tool", "tool_call_id": call.id, "content": result},
            ]


if __name__ == "__main__":
    question = "Why is checkout slow?"
    print(question, flush=True)
    print(run("gpt-4o", "You are the on-call assistant.", question, [query_metrics, list_deploys, ask_reviewer]))

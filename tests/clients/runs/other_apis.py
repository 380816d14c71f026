"""One turn with two parallel tools on each of Anthropic, Gemini, Bedrock and the stateful Responses API."""

import anthropic
import boto3
import openai
from google import genai

QUESTION = "Weather in Oslo and Rome?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def weather(city: str) -> str:
    """Gives the weather."""
    return f"Sun in {city}."


def with_anthropic():
    messages = [{"role": "user", "content": QUESTION}]
    options = {"model": "anthropic", "max_tokens": 99, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    client = anthropic.Anthropic()
    with client.messages.stream(messages=messages, **options) as stream:
        content = stream.get_final_message().content
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": "?", "is_error": block.input["city"] == "Rome"}
        for block in content
        if block.type == "tool_use"
    ]
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    client.messages.create(messages=messages, **options)


def with_gemini():
    with genai.Client() as client:
        client.models.generate_content(model="gemini", contents=QUESTION, config={"tools": [weather]})


def with_bedrock():
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]}
    client = boto3.client("bedrock-runtime")
    message = client.converse(modelId="bedrock", messages=messages, toolConfig=tools)["output"]["message"]
    uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
    results = [{"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": "Sun."}]}} for use in uses]
    messages += [message, {"role": "user", "content": results}]
    client.converse(modelId="bedrock", messages=messages, toolConfig=tools)


def with_responses():
    options = {"model": "responses", "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}]}
    client = openai.OpenAI()
    first = client.responses.create(input=QUESTION, instructions="Be brief.", **options)
    calls = [item for item in first.output if item.type == "function_call"]
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Sun."} for call in calls]
    client.responses.create(input=results, previous_response_id=first.id, **options)


with_anthropic()
with_gemini()
with_bedrock()
with_responses()

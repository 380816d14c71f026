"""Makes a tool-using turn through each API with its real SDK, and prints the tokens that the SDKs reported."""

import json

import anthropic
import boto3
import openai
from google import genai

QUESTION = "Weather?"
ANSWER = "It is sunny."
ARGUMENTS = {"city": "Oslo"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
counts = []


def chat(stream):
    api = openai.OpenAI().chat.completions
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]

    def ask():
        request = {"model": "gpt-4o", "messages": messages, "tools": tools}
        if stream:
            with api.stream(**request, stream_options={"include_usage": True}) as events:
                response = events.get_final_completion()
        else:
            response = api.create(**request)
        counts.append((response.usage.prompt_tokens, response.usage.completion_tokens))
        return response.choices[0].message

    [call] = ask().tool_calls
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "sunny"})
    return json.loads(call.function.arguments), ask().content


def responses_turn(ask):
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    first = ask(model="gpt-5", input=QUESTION, tools=tools)
    [call] = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
    second = ask(model="gpt-5", input=[result], tools=tools, previous_response_id=first.id)
    counts.extend((response.usage.input_tokens, response.usage.output_tokens) for response in (first, second))
    return json.loads(call.arguments), second.output_text


def responses(stream):
    api = openai.OpenAI().responses

    def streamed(**request):
        with api.stream(**request) as events:
            return events.get_final_response()

    return responses_turn(streamed if stream else api.create)


def websocket():
    with openai.OpenAI().responses.connect() as connection:

        def ask(**request):
            connection.send({"type": "response.create", **request})
            return next(event.response for event in connection if event.type == "response.completed")

        assert ask(model="gpt-5", input=[], generate=False).output == []
        return responses_turn(ask)


def messages(stream):
    api = anthropic.Anthropic().messages
    history = [{"role": "user", "content": QUESTION}]
    tools = [{"name": "weather", "input_schema": SCHEMA}]

    def ask():
        request = {"model": "claude", "max_tokens": 99, "messages": history, "tools": tools}
        if stream:
            with api.stream(**request) as events:
                response = events.get_final_message()
        else:
            response = api.create(**request)
        usage = response.usage
        cached = usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        counts.append((usage.input_tokens + cached, usage.output_tokens))
        return response.content[0]

    call = ask()
    history.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "sunny"}]})
    return call.input, ask().text


def gemini(stream):
    client = genai.Client()
    contents = [{"role": "user", "parts": [{"text": QUESTION}]}]
    config = {"tools": [{"function_declarations": [{"name": "weather", "parameters": SCHEMA}]}]}

    def ask():
        request = {"model": "gemini-2.5-pro", "contents": contents, "config": config}
        api = client.models
        chunks = list(api.generate_content_stream(**request)) if stream else [api.generate_content(**request)]
        usage = chunks[-1].usage_metadata
        counts.append((usage.prompt_token_count, usage.candidates_token_count + (usage.thoughts_token_count or 0)))
        return chunks

    [call] = ask()[-1].function_calls
    result = {"function_response": {"id": call.id, "name": call.name, "response": {"output": "sunny"}}}
    contents.append({"role": "user", "parts": [result]})
    return call.args, "".join(chunk.text for chunk in ask())


def bedrock(stream):
    client = boto3.client("bedrock-runtime")
    history = [{"role": "user", "content": [{"text": QUESTION}]}]
    tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]}

    def ask():
        request = {"modelId": "amazon.nova-pro-v1:0", "messages": history, "toolConfig": tools}
        if stream:
            events = list(client.converse_stream(**request)["stream"])
            deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
            text = "".join(delta.get("text") or delta["toolUse"]["input"] for delta in deltas)
            usage, content = events[-1]["metadata"]["usage"], text if "text" in deltas[0] else json.loads(text)
        else:
            response = client.converse(**request)
            [block] = response["output"]["message"]["content"]
            usage, content = response["usage"], block.get("text") or block["toolUse"]["input"]
        cached = usage["cacheReadInputTokens"] + usage["cacheWriteInputTokens"]
        counts.append((usage["inputTokens"] + cached, usage["outputTokens"]))
        return content

    arguments = ask()
    history.append({"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"text": "sunny"}]}}]})
    return arguments, ask()


for turn in chat, responses, messages, gemini, bedrock:
    for streaming in False, True:
        assert turn(streaming) == (ARGUMENTS, ANSWER), turn
assert websocket() == (ARGUMENTS, ANSWER)

vectors = openai.OpenAI().embeddings.create(model="text-embedding-3-small", input=["a", "b"], dimensions=8)
assert [len(item.embedding) for item in vectors.data] == [8, 8]
counts.append((vectors.usage.prompt_tokens, 0))
print(json.dumps(counts))

"""Calls a llama.cpp server at OPENAI_BASE_URL, and prints each call's id and the server's counts as JSON."""

import json

import openai

client = openai.OpenAI(api_key="none")
counts = []


def note(response):
    """`timings` is llama.cpp's own account, apart from `usage`."""
    timings = response.timings
    counts.append([response.id, timings["cache_n"] + timings["prompt_n"], timings["predicted_n"]])


for question in ["What is the capital of France?", "Name three colours, and say which of them you like best."]:
    # Without `ignore_eos`, the model may end a text before its first token.
    request = {"model": "smollm2", "max_tokens": len(question) // 7, "extra_body": {"ignore_eos": True}}
    chat = {**request, "messages": [{"role": "user", "content": question}]}
    note(client.chat.completions.create(**chat))
    note(list(client.chat.completions.create(**chat, stream=True, stream_options={"include_usage": True}))[-1])
    note(list(client.chat.completions.create(**chat, stream=True))[-1])
    note(client.completions.create(**request, prompt=question))
    note(list(client.completions.create(**request, prompt=question, stream=True))[-1])
print(json.dumps(counts))

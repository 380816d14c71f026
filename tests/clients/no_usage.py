"""Makes a call that gets usage and then, after a line of input, streams that get none."""

import sys

import openai

client = openai.OpenAI()
client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
sys.stdin.readline()
for model, words in [("gpt-4o", 10), ("gpt-4", 10), ("gpt-4o", 800_000)]:
    text = " word" * words
    for _ in client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], stream=True):
        pass
sys.stdin.readline()

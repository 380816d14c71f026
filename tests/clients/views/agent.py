"""An agent on the anthropic package. Arguments: the model, then one question for each run.

The question picks the agent's own fault, if any. The mock's script supplies the model's.
"""

import sys

from anthropic import Anthropic, APIStatusError

client = Anthropic()
model, *questions = sys.argv[1:]


def use(call):
    content = {"read_log": "GET /health 200\n" * 6000, "deploy": "permission denied"}.get(call.name, "pending")
    return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": call.name == "deploy"}


def run(question):
    messages = [{"role": "user", "content": question}]
    while True:
        step = len(messages) // 2
        system = "You run the site." + (f" It is {step} o'clock." if question == "clock" else "")
        names = ["status", "read_log", "deploy"] + (["rollback"] if question == "plugin" and step else [])
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in names]
        reply = client.messages.create(model=model, max_tokens=256, system=system, tools=tools, messages=messages)
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [*map(use, calls)]}]


for question in questions:
    try:
        run(question)
    except APIStatusError as error:
        print(question, error.status_code)

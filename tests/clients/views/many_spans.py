"""Prints so many spans as OTLP JSON, in runs of the given length. A length of 1 gives single calls."""

import json
import random
import sys

total, length = map(int, sys.argv[1:])
random.seed(1)


def attributes(values):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]


def span(number):
    run, step = divmod(number, length)
    if step == 0 and length > 1:
        values = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": f"agent-{run}"}
    elif step % 2 == 0 and length > 1:
        values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": f"tool-{number % 20}"}
        values |= {"error.type": "tool_error"} if random.random() < 0.01 else {}
    else:
        values = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": f"model-{number % 7}",
            "gen_ai.response.id": f"chatcmpl-{random.getrandbits(96):x}",
            "gen_ai.usage.input_tokens": random.randrange(1000, 3000),
            "gen_ai.usage.output_tokens": 100,
            "overhear.cost.usd": random.random() / 100,
            "overhear.cost.price_table": "test",
            "overhear.prompt.hash": f"{random.getrandbits(128):032x}",
            "server.address": "api.openai.com",
        }
    start = (1_700_000_000 + number) * 10**9
    return {
        "traceId": f"{random.Random(run).getrandbits(128):032x}",
        "spanId": f"{number + 1:016x}",
        "parentSpanId": f"{run * length + 1:016x}" if step else "",
        "name": values["gen_ai.operation.name"],
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + (1 if step else length) * 10**9),
        "attributes": attributes(values),
    }


for first in range(0, total, 500):
    spans = [span(number) for number in range(first, min(first + 500, total))]
    resource = {"attributes": attributes({"service.name": "shop"})}
    print(json.dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}))

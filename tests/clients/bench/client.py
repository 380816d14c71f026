"""The benchmark's OpenAI SDK client, with the instrumentation that its argument names. See bench/src/client.rs."""

import asyncio
import gc
import json
import os
import ssl
import sys

import openai


def instrument(name):
    """Sets the library up with its defaults, and returns a function that exports what is pending."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if name == "OpenLLMetry":
        from opentelemetry.instrumentation.openai import OpenAIInstrumentor
    else:
        from openinference.instrumentation.openai import OpenAIInstrumentor
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    return provider.force_flush


def work(client, bodies):
    with client:
        for body in bodies:
            response = client.chat.completions.create(**body)
            if body.get("stream"):
                for _ in response:
                    pass


async def work_concurrently(clients, bodies):
    async def one(client):
        async with client:
            for body in bodies:
                async for _ in await client.chat.completions.create(**body):
                    pass

    await asyncio.gather(*map(one, clients))


def main():
    flush = instrument(sys.argv[1]) if sys.argv[1:] else lambda: None
    context = ssl.create_default_context()
    print(os.getpid(), "started.", flush=True)
    while line := sys.stdin.readline():
        batch, workers, repeats, path = line.split()
        with open(path) as file:
            bodies = [json.loads(body) for body in file] * int(repeats)
        # One pool takes time with the square of its connections, so each worker has its own.
        if workers == "1":
            clients = [openai.OpenAI(http_client=openai.DefaultHttpxClient(verify=context))]
        else:
            pools = [openai.DefaultAsyncHttpxClient(verify=context) for _ in range(int(workers))]
            clients = [openai.AsyncOpenAI(http_client=pool) for pool in pools]
        # No batch pays for the garbage of another.
        gc.collect()
        print(f"ready {batch}.", flush=True)
        sys.stdin.readline()
        if workers == "1":
            work(clients[0], bodies)
        else:
            asyncio.run(work_concurrently(clients, bodies))
        flush()
        print(f"done {batch}.", flush=True)


main()

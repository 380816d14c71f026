"""Makes the calls of the function that its argument names, with the provider's own SDK, against provider.py.

Each function imports its own SDK, since together they take many seconds to load.
"""

import asyncio
import os
import sys

URL = os.environ["PROVIDER_URL"]
RPC = os.environ["PROVIDER_RPC"]
KEY = os.environ["OPENAI_API_KEY"]
CLAUDE = "claude-haiku-4-5"
GEMINI = "gemini-2.5-flash"
HELLO = [{"role": "user", "content": "Hello"}]


def openai_client():
    import openai

    return openai.OpenAI(base_url=f"{URL}/v1", max_retries=0)


def openai_later():
    client = openai_client()
    polled = client.responses.create(model="gpt-4o", input="polled", background=True)
    for _ in range(2):
        assert client.responses.retrieve(polled.id).usage.input_tokens == 700
    begun = next(client.responses.create(model="gpt-4o", input="resumed", background=True, stream=True))
    assert list(client.responses.retrieve(begun.response.id, stream=True, starting_after=0))
    client.responses.create(model="gpt-4o", input="Hello", prompt_cache_options={"prewarm": True})

    upload = client.files.create(file=("in.jsonl", b"{}\n"), purpose="batch")
    batch = client.batches.create(input_file_id=upload.id, endpoint="/v1/chat/completions", completion_window="24h")
    for _ in range(2):
        assert client.files.content(client.batches.retrieve(batch.id).output_file_id).text.count("\n") == 2


def openai_large_batch():
    assert openai_client().files.content("file-large").text.count("\n") == 50_000


def openai_unfinished():
    client = openai_client()
    client.responses.create(model="gpt-4o", input="forgotten", background=True)
    client.batches.create(input_file_id="file-in", endpoint="/v1/chat/completions", completion_window="24h")
    client.videos.create(prompt="A cat")


def openai_media():
    client = openai_client()
    file = ("a.bin", os.urandom(300_000))
    client.images.generate(model="gpt-image-1", prompt="A cat")
    client.images.edit(model="gpt-image-1", prompt="A hat", image=file)
    assert len(client.audio.speech.create(model="tts-1", voice="alloy", input="Hello").content) > 200_000
    client.audio.transcriptions.create(model="gpt-4o-transcribe", file=file)
    client.moderations.create(input="Hello")
    client.decisions.create(model="gpt-4o", input="Hello", questions=[{"type": "predicate", "instructions": "Kind?"}])


def openai_assistants():
    beta = openai_client().beta
    assistant = beta.assistants.create(model="gpt-4o", name="Tutor")
    thread = beta.threads.create()
    beta.threads.messages.create(thread.id, role="user", content="Hello")
    assert beta.threads.runs.create_and_poll(thread_id=thread.id, assistant_id=assistant.id).usage.prompt_tokens == 700


def anthropic_calls():
    import anthropic

    client = anthropic.Anthropic(base_url=URL, max_retries=0)
    client.messages.count_tokens(model=CLAUDE, messages=HELLO)
    request = {"custom_id": "a", "params": {"model": CLAUDE, "max_tokens": 64, "messages": HELLO}}
    batch = client.messages.batches.create(requests=[request])
    for _ in range(2):
        assert [line.result.message.usage.input_tokens for line in client.messages.batches.results(batch.id)] == [700]

    agent = client.beta.agents.create(model=CLAUDE, name="Tutor")
    session = client.beta.sessions.create(agent=agent.id, environment_id="env_1")
    message = {"type": "user.message", "content": [{"type": "text", "text": "Hello"}]}
    client.beta.sessions.events.send(session.id, events=[message])
    assert list(client.beta.sessions.events.stream(session.id))[1].model_usage.input_tokens == 700


def gemini_calls():
    from google import genai

    client = genai.Client(http_options={"base_url": URL})
    client.models.count_tokens(model=GEMINI, contents="Hello")
    client.caches.create(model=GEMINI, config={"contents": ["Hello"]})
    batch = client.batches.create(model=GEMINI, src=[{"contents": "Hello"}])
    interaction = client.interactions.create(model=GEMINI, input="Hello", background=True)
    for _ in range(2):
        assert client.batches.get(name=batch.name).dest.inlined_responses[0].response.text == "Hi"
        assert client.files.download(file=client.batches.get(name="batches/filed").dest.file_name)
        assert client.interactions.get(interaction.id).usage.total_input_tokens == 700

    async def talk():
        async with client.aio.live.connect(model=GEMINI) as session:
            for _ in range(2):
                await session.send_client_content(turns={"role": "user", "parts": [{"text": "Hello"}]})
                assert [message async for message in session.receive()][-1].usage_metadata.response_token_count == 30

    asyncio.run(talk())


def google_turn(client, model):
    contents = [{"role": "user", "parts": [{"text": "Weather?"}]}]
    request = {
        "model": model,
        "tools": [{"function_declarations": [{"name": "weather"}]}],
        "generation_config": {"temperature": 0.7, "max_output_tokens": 64},
    }
    asked = client.generate_content(request={**request, "contents": contents}).candidates[0].content
    result = {"role": "user", "parts": [{"function_response": {"name": "weather", "response": {"sky": "clear"}}}]}
    assert list(client.stream_generate_content(request={**request, "contents": [*contents, asked, result]}))


def gemini_grpc():
    import grpc
    from google.ai.generativelanguage_v1beta.services import generative_service as service

    transport = service.transports.GenerativeServiceGrpcTransport(channel=grpc.insecure_channel(RPC))
    google_turn(service.GenerativeServiceClient(transport=transport), f"models/{GEMINI}")


def vertex_grpc():
    import grpc
    from google.cloud.aiplatform_v1.services import prediction_service as service

    transport = service.transports.PredictionServiceGrpcTransport(channel=grpc.insecure_channel(RPC))
    model = f"projects/p/locations/global/publishers/google/models/{GEMINI}"
    google_turn(service.PredictionServiceClient(transport=transport), model)


def xai_grpc():
    import contextlib

    import grpc
    import xai_sdk
    from xai_sdk.chat import tool, tool_result, user

    client = xai_sdk.Client(api_key=KEY, api_host=RPC, use_insecure_channel=True)
    chat = client.chat.create(
        model="grok-4",
        messages=[user("Weather?")],
        tools=[tool("weather", "Looks outside.", {})],
        temperature=0.7,
        max_tokens=64,
    )
    asked = chat.sample()
    chat.append(asked).append(tool_result("clear", tool_call_id=asked.tool_calls[0].id))
    assert list(chat.stream())
    with contextlib.suppress(grpc.RpcError):
        client.chat.create(model="busy", messages=[user("Hello")]).sample()
    client.image.sample(prompt="A cat", model="grok-imagine-image")


def bedrock_calls():
    import boto3

    client = boto3.client("bedrock-agent-runtime", endpoint_url=URL)
    asked = {"sessionId": "s1", "inputText": "Hello", "enableTrace": True}
    assert list(client.invoke_agent(agentId="A1", agentAliasId="B1", **asked)["completion"])
    inline = {"foundationModel": "amazon.nova-pro-v1:0", "instruction": "Answer each question in a few plain words."}
    assert list(client.invoke_inline_agent(**inline, **asked)["completion"])
    model = {"modelArn": "arn:aws:bedrock:us-west-2::foundation-model/cohere.rerank-v3-5:0"}
    client.rerank(
        queries=[{"type": "TEXT", "textQuery": {"text": "Hello"}}],
        sources=[{"type": "INLINE", "inlineDocumentSource": {"type": "TEXT", "textDocument": {"text": "Hi"}}}],
        rerankingConfiguration={
            "type": "BEDROCK_RERANKING_MODEL",
            "bedrockRerankingConfiguration": {"modelConfiguration": model},
        },
    )


def other_providers():
    import cloudflare
    import dashscope
    from mistralai.client import Mistral

    conversations = Mistral(api_key=KEY, server_url=URL).beta.conversations
    assert conversations.start(model="mistral-small-latest", inputs="Hello").usage.prompt_tokens == 700
    assert list(conversations.start_stream(agent_id="ag_1", inputs="Hello"))[-1].data.usage.prompt_tokens == 700

    dashscope.base_http_api_url = f"{URL}/api/v1"
    asked = {"api_key": KEY, "model": "qwen-plus", "messages": HELLO}
    assert dashscope.Generation.call(**asked).usage.input_tokens == 700
    assert list(dashscope.Generation.call(**asked, stream=True, incremental_output=True))[-1].usage.input_tokens == 700

    cloudflare.Cloudflare(api_token=KEY, base_url=URL).ai.run("@cf/meta/llama-3.1-8b", account_id="a1", messages=HELLO)


globals()[sys.argv[1]]()

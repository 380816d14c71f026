"""Answers the APIs that the scripted mock does not have. Every model's work is 700 tokens in and 30 out.

Arguments: a PEM file with a certificate and its key. It prints its HTTPS port, its gRPC port and "ready".
"""

import asyncio
import base64
import json
import re
import ssl
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from aiohttp import web
from google.ai import generativelanguage_v1beta as gemini
from google.cloud.aiplatform_v1 import types as vertex
from xai_sdk.proto import chat_pb2, image_pb2

USAGE = {"input_tokens": 700, "output_tokens": 30, "total_tokens": 730}
CHAT_USAGE = {"prompt_tokens": 700, "completion_tokens": 30, "total_tokens": 730}
GOOGLE_USAGE = {"promptTokenCount": 700, "candidatesTokenCount": 30, "totalTokenCount": 730}
CLAUDE = "claude-haiku-4-5"
GEMINI = "gemini-2.5-flash"


def events(*items, named_by="type"):
    text = "".join(f"event: {item.get(named_by, 'message')}\ndata: {json.dumps(item)}\n\n" for item in items)
    return web.Response(text=text, content_type="text/event-stream")


def lines(*items):
    return web.Response(body="".join(json.dumps(item) + "\n" for item in items).encode())


def aws_events(*items):
    body = b""
    for name, item in items:
        fields = {":event-type": name, ":message-type": "event"}.items()
        head = b"".join(struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in fields)
        payload = json.dumps(item).encode()
        frame = struct.pack(">II", 16 + len(head) + len(payload), len(head))
        frame += struct.pack(">I", zlib.crc32(frame)) + head + payload
        body += frame + struct.pack(">I", zlib.crc32(frame))
    return web.Response(body=body, content_type="application/vnd.amazon.eventstream")


def response(name, status):
    usage = USAGE if status == "completed" else None
    fields = {"object": "response", "model": "gpt-4o", "background": True, "output": []}
    return {"id": name, "status": status, "usage": usage, **fields}


def create_response(_, body):
    if "prompt_cache_options" in body:
        usage = {"input_tokens": 700, "input_tokens_details": {"cache_write_tokens": 700}, "output_tokens": 0}
        return {**response("warm", "completed"), "background": False, "usage": usage}
    queued = response(body["input"], "queued")
    return events({"type": "response.created", "response": queued}) if body.get("stream") else queued


def fetch_response(request, _):
    done = response(request.path.split("/")[-1], "completed")
    return events({"type": "response.completed", "response": done}) if "stream" in request.query else done


def run(status):
    usage = CHAT_USAGE if status == "completed" else None
    return {
        "id": "run_1",
        "object": "thread.run",
        "thread_id": "t1",
        "model": "gpt-4o",
        "status": status,
        "usage": usage,
    }


def chat_result(name):
    message = {"role": "assistant", "content": "Hi"}
    body = {"id": f"chatcmpl-{name}", "model": "gpt-4o", "choices": [{"message": message}], "usage": CHAT_USAGE}
    return {"id": f"batch_req_{name}", "custom_id": name, "response": {"status_code": 200, "body": body}}


def message_batch(request, _):
    url = f"https://{request.host}/v1/messages/batches/msgbatch_1/results"
    return {"id": "msgbatch_1", "type": "message_batch", "processing_status": "ended", "results_url": url}


def generated(name):
    candidate = {"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    return {"responseId": name, "modelVersion": GEMINI, "candidates": [candidate], "usageMetadata": GOOGLE_USAGE}


def gemini_batch(name, output):
    return {"name": f"batches/{name}", "metadata": {"state": "BATCH_STATE_SUCCEEDED", "output": output}}


def agent_trace(step):
    return "trace", {"trace": {"orchestrationTrace": step}}


def conversation(_, body):
    entry = {"id": "m1", "model": "mistral-small-latest", "content": "Hi"}
    if not body.get("stream"):
        return {"conversation_id": "c1", "outputs": [{"type": "message.output", **entry}], "usage": CHAT_USAGE}
    return events(
        {"type": "conversation.response.started", "conversation_id": "c1"},
        {"type": "message.output.delta", **entry},
        {"type": "conversation.response.done", "usage": CHAT_USAGE},
    )


def qwen(request, _):
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    answer = {"request_id": "r1", "output": {"choices": [choice]}, "usage": USAGE}
    return events(answer) if "X-DashScope-SSE" in request.headers else answer


def gateway(request, _):
    usage = {"inputTokens": {"total": 700}, "outputTokens": {"total": 30}}
    end = {"finishReason": {"unified": "stop"}, "usage": usage, "providerMetadata": {"gateway": {"cost": "0.25"}}}
    if request.headers["ai-language-model-streaming"] == "true":
        return events({"type": "finish", **end})
    return {"content": [{"type": "text", "text": "Hi"}], **end}


PICTURE = {"created": 1, "data": [{"b64_json": "AA=="}], "usage": USAGE}
BATCH = {"id": "batch_1", "object": "batch"}
MESSAGE = {"id": "msg_1", "type": "message", "model": CLAUDE, "content": [], "usage": USAGE}
INTERACTION = {"id": "i1", "model": GEMINI, "status": "completed"}

# By a pattern for the method and path: JSON, or a function of the request and its JSON.
ANSWERS = {
    "POST /v1/responses": create_response,
    "GET /v1/responses/.*": fetch_response,
    "POST /v1/files": {"id": "file-in"},
    "POST /v1/batches": {**BATCH, "status": "validating"},
    "GET /v1/batches/batch_1": {**BATCH, "status": "completed", "output_file_id": "file-out"},
    "GET /v1/files/file-out/content": lambda *_: lines(chat_result("a"), chat_result("b")),
    "GET /v1/files/file-large/content": lambda *_: lines(*map(chat_result, range(50_000))),
    "POST /v1/images/.*": PICTURE,
    "POST /v1/audio/speech": lambda *_: web.Response(body=b"ID3" + bytes(200_000), content_type="audio/mpeg"),
    "POST /v1/audio/transcriptions": {"text": "Hi", "usage": {"type": "tokens", **USAGE}},
    "POST /v1/moderations": {"id": "modr-1", "model": "omni-moderation-latest", "results": [{"categories": {}}]},
    "POST /v1/decisions": {"model": "gpt-4o", "answers": [], "usage": USAGE},
    "POST /v1/videos": {"id": "video_1", "object": "video", "status": "queued"},
    "POST /v1/assistants": {"id": "asst_1", "object": "assistant", "model": "gpt-4o"},
    "POST /v1/threads": {"id": "t1", "object": "thread"},
    "POST /v1/threads/t1/messages": {"id": "m1", "object": "thread.message"},
    "POST /v1/threads/t1/runs": run("queued"),
    "GET /v1/threads/t1/runs/run_1": run("completed"),
    "POST /v1/messages/count_tokens": {"input_tokens": 700},
    "(POST|GET) /v1/messages/batches(/msgbatch_1)?": message_batch,
    "GET .*/results": lambda *_: lines({"custom_id": "a", "result": {"type": "succeeded", "message": MESSAGE}}),
    "POST /v1/agents": {"id": "agent_1", "type": "agent", "model": {"id": CLAUDE}},
    "POST /v1/sessions": {"id": "s1", "type": "session", "status": "idle", "agent": {"model": {"id": CLAUDE}}},
    "POST /v1/sessions/s1/events": {"data": []},
    "GET /v1/sessions/s1/events/stream": lambda *_: events(
        {"id": "e1", "type": "session.status_running"},
        {"id": "e2", "type": "span.model_request_end", "model_usage": USAGE},
        {"id": "e3", "type": "session.status_idle", "stop_reason": {"type": "end_turn"}},
    ),
    "POST .*:countTokens": {"totalTokens": 700},
    "POST .*/cachedContents": {"name": "cachedContents/c1", "usageMetadata": {"totalTokenCount": 700}},
    "POST .*:batchGenerateContent": {"name": "batches/inline"},
    "GET .*/batches/inline": gemini_batch(
        "inline", {"inlinedResponses": {"inlinedResponses": [{"response": generated("r1")}]}}
    ),
    "GET .*/batches/filed": gemini_batch("filed", {"responsesFile": "files/out"}),
    "GET .*/files/out:download": lambda *_: lines({"response": generated("r2"), "key": "a"}),
    "POST .*/interactions": {**INTERACTION, "status": "in_progress"},
    "GET .*/interactions/i1": {**INTERACTION, "usage": {"total_input_tokens": 700, "total_output_tokens": 30}},
    "POST /agents/.*": lambda *_: aws_events(
        agent_trace({"modelInvocationInput": {"foundationModel": "amazon.nova-pro-v1:0"}}),
        agent_trace({"modelInvocationOutput": {"metadata": {"usage": {"inputTokens": 700, "outputTokens": 30}}}}),
        ("chunk", {"bytes": base64.b64encode(b"Hi").decode()}),
    ),
    "POST /rerank": {"results": [{"index": 0, "relevanceScore": 0.5}]},
    "POST /v1/conversations": conversation,
    "POST .*/text-generation/generation": qwen,
    "POST .*/ai/run/.*": {"result": {"response": "Hi", "usage": CHAT_USAGE}, "success": True},
    "POST .*/language-model": gateway,
}


async def live(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        if "setup" in message.json():
            await socket.send_json({"setupComplete": {}})
            continue
        await socket.send_json({"serverContent": {"modelTurn": {"parts": [{"text": "Hi"}]}}})
        usage = {"promptTokenCount": 700, "responseTokenCount": 30}
        await socket.send_json({"serverContent": {"turnComplete": True}, "usageMetadata": usage})
    return socket


async def serve(request):
    if request.path.endswith("BidiGenerateContent"):
        return await live(request)
    body = await request.read()
    for pattern, answer in ANSWERS.items():
        if re.fullmatch(pattern, f"{request.method} {request.path}"):
            if callable(answer):
                answer = answer(request, json.loads(body) if body.startswith(b"{") else {})
            return web.json_response(answer) if isinstance(answer, dict) else answer
    raise web.HTTPNotFound(text=f"No answer for {request.method} {request.path}")


def google_service(name, types):
    """Asks for a tool, and answers once it has the result."""

    def generate(request, _):
        answer = generated("r1")
        if not request.contents[-1].parts[0].function_response:
            call = {"functionCall": {"name": "weather", "args": {"city": "Oslo", "days": 2}}}
            answer["candidates"][0]["content"]["parts"] = [call]
        answer["usageMetadata"] = {**GOOGLE_USAGE, "candidatesTokenCount": 20, "thoughtsTokenCount": 10}
        answer["usageMetadata"]["cachedContentTokenCount"] = 100
        return types.GenerateContentResponse.from_json(json.dumps(answer))

    codec = (types.GenerateContentRequest.deserialize, types.GenerateContentResponse.serialize)
    methods = {
        "GenerateContent": grpc.unary_unary_rpc_method_handler(generate, *codec),
        "StreamGenerateContent": grpc.unary_stream_rpc_method_handler(lambda *a: iter([generate(*a)]), *codec),
    }
    return grpc.method_handlers_generic_handler(name, methods)


def xai_services():
    def answer(kind, key, request, context):
        if request.model == "busy":
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Later.")
        call = {"id": "call_0123456789", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
        said = {"content": "Hi"} if request.messages[-1].tool_call_id else {"tool_calls": [call]}
        usage = {**CHAT_USAGE, "completion_tokens": 20, "reasoning_tokens": 10, "cached_prompt_text_tokens": 100}
        output = {key: {"role": "ROLE_ASSISTANT", **said}, "finish_reason": "REASON_STOP"}
        return kind(model=request.model, outputs=[output], usage={**usage, "cost_in_usd_ticks": 2_500_000_000})

    codec = (chat_pb2.GetCompletionsRequest.FromString, lambda message: message.SerializeToString())
    chat = {
        "GetCompletion": grpc.unary_unary_rpc_method_handler(
            lambda *a: answer(chat_pb2.GetChatCompletionResponse, "message", *a), *codec
        ),
        "GetCompletionChunk": grpc.unary_stream_rpc_method_handler(
            lambda *a: iter([answer(chat_pb2.GetChatCompletionChunk, "delta", *a)]), *codec
        ),
    }
    picture = image_pb2.ImageResponse(images=[{"url": "a.png"}]).SerializeToString()
    image = {"GenerateImage": grpc.unary_unary_rpc_method_handler(lambda *_: picture)}
    return [
        grpc.method_handlers_generic_handler("xai_api.Chat", chat),
        grpc.method_handlers_generic_handler("xai_api.Image", image),
    ]


async def main():
    services = [
        google_service("google.ai.generativelanguage.v1beta.GenerativeService", gemini),
        google_service("google.cloud.aiplatform.v1.PredictionService", vertex),
        *xai_services(),
    ]
    rpc = grpc.server(ThreadPoolExecutor(2), handlers=services)
    rpc_port = rpc.add_insecure_port("127.0.0.1:0")
    rpc.start()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[1])
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", serve)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    print(runner.addresses[0][1], rpc_port, "ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())

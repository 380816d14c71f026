"""Stands in for the stores and memory services that can't be installed. A source called `missing` fails.

Usage: mock.py PEM pinecone|others. Only Pinecone's older client has the descriptors of its gRPC service.
"""

import json
import re
import ssl
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from planted import FOUND, GRPC_PORT, GRPCS_PORT, HTTP_PORT, HTTPS_PORT, PINECONE_GRPC_PORT, PINECONE_GRPCS_PORT, SECRET


def found(form):
    return [form(*document) for document in FOUND]


def record(key, score_key, **fields):
    """Each of `fields` makes its value from the text."""
    return found(lambda id, score, text: {key: id, score_key: score} | {k: make(text) for k, make in fields.items()})


def same(text):
    return text


def node(text):
    return {"_node_content": json.dumps({"text": text}), "owner": SECRET}


POINTS = record("id", "score", version=len, payload=lambda text: {"page_content": text})
HITS = {"took": 1, "hits": {"total": {"value": 900}, "hits": record("_id", "_score", _source=node)}}
MEMORIES = record("id", "score", memory=same)
EDGES = record("uuid", "score", fact=same, name=str.upper)
EDGES = [edge | {"created_at": "2026-01-01", "source_node_uuid": SECRET, "target_node_uuid": SECRET} for edge in EDGES]
CHUNKS = record("file_id", "score", content=lambda text: [{"type": "text", "text": text}])
USAGE = {"usage": {"read_units": 1, "readUnits": 1}, "namespace": SECRET}
# The first pattern that is found in the path gives the answer.
ANSWERS = {
    "/points/query/batch$": {"result": [{"points": POINTS[:1]}, {"points": POINTS[1:]}]},
    "/points/(query|search)/groups$": {"result": {"groups": [{"id": SECRET, "hits": POINTS}]}},
    "/points/query$": {"result": {"points": POINTS}},
    "/points/search/batch$": {"result": [POINTS, []]},
    "/points/(search|recommend)$": {"result": POINTS},
    "/points$": {"result": {"status": "completed"}},
    "^/query$": {"matches": record("id", "score", metadata=node)} | USAGE,
    "^/records/": {"result": {"hits": record("_id", "_score", fields=lambda text: {"chunk_text": text})}} | USAGE,
    "/documents/search$": {"matches": record("_id", "_score", body=same)} | USAGE,
    "/v1/meta$": {"version": "1.34.0"},
    "/v1/graphql$": {
        "data": {
            "Get": {"Docs": found(lambda id, score, text: {"body": text, "_additional": {"id": id, "distance": score}})}
        }
    },
    "/_search$": HITS,
    "/_msearch$": {"responses": [HITS, {"took": 1, "hits": {"hits": []}}]},
    "/vector_stores/.*/search$": {"object": "vector_store.search_results.page", "data": CHUNKS},
    "/vector_stores$": {"id": "vs_1", "name": "docs"},
    "/knowledgebases/": {"retrievalResults": record("documentId", "score", content=lambda text: {"text": text})},
    "/v1/ping/$": {"org_id": "o", "project_id": "p"},
    "/v[12]/memories/search/$": MEMORIES,
    "/v3/memories/(search/)?$": {"results": MEMORIES},
    "/graph/search$": {"edges": EDGES},
    "/search/edges$": {"items": EDGES},
    "/context$": {"context": FOUND[0][2]},
    "/retrieve$": {"memoryRecordSummaries": record("memoryRecordId", "score", content=lambda text: {"text": text})},
    "^/memories/create$": {"memory": {"id": "prefs-0123456789"}},
    "": {},
}


class Rest(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        is_absent = "missing" in path or "openid" in path
        answer = next(answer for pattern, answer in ANSWERS.items() if re.search(pattern, path))
        body = json.dumps({"error": SECRET} if is_absent else answer).encode()
        self.send_response(404 if is_absent else 200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("x-elastic-product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


def service(name, replies):
    """Each method gives its one reply, which is built from the client's own descriptors."""

    def handler(reply):
        def answer(request, context):
            if b"missing" in request.lower():
                context.abort(grpc.StatusCode.NOT_FOUND, SECRET)
            return reply.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(answer)

    return grpc.method_handlers_generic_handler(name, {method: handler(reply) for method, reply in replies.items()})


def qdrant():
    from qdrant_client import grpc as pb

    points = found(
        lambda id, score, text: pb.ScoredPoint(
            id={"uuid": id},
            score=score,
            payload={"page": {"struct_value": {"fields": {"body": {"string_value": text}}}}},
        )
    )
    one, batch = pb.QueryResponse(result=points), pb.QueryBatchResponse(result=[{"result": points}, {}])
    groups = pb.QueryGroupsResponse(result={"groups": [{"id": {"string_value": SECRET}, "hits": points}]})
    replies = {"Query": one, "QueryBatch": batch, "QueryGroups": groups}
    return service(
        "qdrant.Points", replies | {"Search": one, "SearchBatch": batch, "SearchGroups": groups, "Recommend": one}
    )


def weaviate():
    from weaviate.proto.v1 import search_get_pb2 as pb

    results = found(
        lambda id, score, text: {
            "properties": {"non_ref_props": {"fields": {"body": {"text_value": text}}}},
            "metadata": {"id_as_bytes": uuid.UUID(id).bytes.lstrip(b"\0"), "distance": score, "distance_present": True},
        }
    )
    return service("weaviate.v1.Weaviate", {"Search": pb.SearchReply(results=results)})


def pinecone():
    from pinecone.core.grpc.protos.db_data_2025_04_pb2 import QueryResponse

    matches = record("id", "score", metadata=node)
    return service(
        "VectorService", {"Query": QueryResponse(matches=matches, namespace=SECRET, usage={"read_units": 1})}
    )


def main():
    server = grpc.server(ThreadPoolExecutor(2))
    pem = Path(sys.argv[1]).read_bytes()
    credentials = grpc.ssl_server_credentials([(pem, pem)])
    if sys.argv[2] == "pinecone":
        server.add_generic_rpc_handlers([pinecone()])
        server.add_insecure_port(f"127.0.0.1:{PINECONE_GRPC_PORT}")
        server.add_secure_port(f"127.0.0.1:{PINECONE_GRPCS_PORT}", credentials)
    else:
        server.add_generic_rpc_handlers([qdrant(), weaviate()])
        server.add_insecure_port(f"127.0.0.1:{GRPC_PORT}")
        server.add_secure_port(f"127.0.0.1:{GRPCS_PORT}", credentials)
        plain, secure = (ThreadingHTTPServer(("127.0.0.1", port), Rest) for port in (HTTP_PORT, HTTPS_PORT))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(sys.argv[1])
        secure.socket = tls.wrap_socket(secure.socket, server_side=True)
        for rest in (plain, secure):
            threading.Thread(target=rest.serve_forever, daemon=True).start()
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


main()

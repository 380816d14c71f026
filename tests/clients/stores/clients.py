"""Makes a few calls with one service's own client library. Usage: clients.py FUNCTION"""

import contextlib
import json
import logging
import os
import sys

from planted import (
    FOUND,
    GRPC_PORT,
    GRPCS_PORT,
    HTTP_PORT,
    HTTPS_PORT,
    PINECONE_GRPC_PORT,
    PINECONE_GRPCS_PORT,
    QUERY,
    SECRET,
    VECTOR,
)

HTTP, HTTPS = f"http://127.0.0.1:{HTTP_PORT}", f"https://localhost:{HTTPS_PORT}"
IDS, TEXTS = [id for id, _, _ in FOUND], [text for _, _, text in FOUND]
# The first is nearer to VECTOR.
VECTORS = [[0.1, -0.2, 0.3, 0.7], [0.5, 0.2, 0.3, 0.1]]
MESSAGES = [{"role": "user", "content": QUERY}]


@contextlib.contextmanager
def failing():
    try:
        yield
    except Exception:
        return
    raise AssertionError("the call should have failed")


def chroma():
    import chromadb

    client = chromadb.HttpClient("127.0.0.1", 8000, headers={"x-chroma-token": SECRET})
    docs = client.create_collection("docs")
    docs.add(IDS, VECTORS, [{"owner": SECRET}] * 2, TEXTS)
    docs.query([VECTOR], n_results=3, where={"owner": SECRET}, include=["documents", "distances", "embeddings"])
    docs.query([VECTOR, VECTORS[1]], n_results=1)
    docs.modify(name="renamed")
    docs.query([VECTOR], n_results=3, where={"owner": "nobody"})
    docs.get(IDS)
    with failing():
        docs.query([VECTOR[:3]], n_results=3)
    client.delete_collection("renamed")


def milvus():
    from pymilvus import AnnSearchRequest, MilvusClient, RRFRanker

    client = MilvusClient("http://127.0.0.1:19530", token=SECRET)
    client.create_collection("docs", dimension=4, id_type="string", max_length=64)
    rows = zip(IDS, VECTORS, TEXTS, strict=True)
    client.insert("docs", [{"id": id, "vector": vector, "text": text, "owner": SECRET} for id, vector, text in rows])
    client.search("docs", [VECTOR], limit=3, filter=f'owner == "{SECRET}"', output_fields=["text"])
    client.search("docs", [VECTOR, VECTORS[1]], limit=1, output_fields=["text"])
    parts = [AnnSearchRequest([VECTOR], "vector", {}, limit=9)] * 2
    client.hybrid_search("docs", parts, RRFRanker(), limit=3, output_fields=["text"])
    client.search("docs", [VECTOR], limit=3, filter='owner == "nobody"')
    client.query("docs", ids=IDS)
    with failing():
        client.search("docs", [VECTOR], limit=3, anns_field=SECRET)
    client.drop_collection("docs")


def qdrant(prefer_grpc=False):
    from qdrant_client import QdrantClient, models

    options = {"grpc_port": GRPC_PORT, "prefer_grpc": prefer_grpc, "cloud_inference": True}
    client = QdrantClient(HTTP, api_key=SECRET, check_compatibility=False, **options)
    owned = models.Filter(must=[models.FieldCondition(key="owner", match=models.MatchValue(value=SECRET))])
    client.query_points("docs", VECTOR, query_filter=owned, limit=3)
    parts = [models.Prefetch(query=query, limit=9) for query in (VECTOR, models.Document(text=QUERY, model="m"))]
    client.query_points("docs", models.FusionQuery(fusion="rrf"), prefetch=parts, limit=3)
    client.query_batch_points("docs", [models.QueryRequest(query=VECTOR, limit=3)] * 2)
    client.query_points_groups("docs", group_by="owner", query=VECTOR, limit=3)
    client.query_points("docs", query_filter=owned)
    with failing():
        client.query_points("missing", VECTOR, limit=3)


def qdrant_grpc():
    qdrant(prefer_grpc=True)


def qdrant_grpc_tls():
    from qdrant_client import QdrantClient

    os.environ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"] = os.environ["SSL_CERT_FILE"]
    client = QdrantClient(HTTPS, grpc_port=GRPCS_PORT, prefer_grpc=True, check_compatibility=False)
    for _ in range(2):
        client.query_points("docs", VECTOR, limit=3)


def older_qdrant():
    from qdrant_client import QdrantClient, models

    for prefer_grpc in (False, True):
        client = QdrantClient(HTTP, grpc_port=GRPC_PORT, prefer_grpc=prefer_grpc)
        client.search("docs", VECTOR, limit=3)
        client.search_batch("docs", [models.SearchRequest(vector=VECTOR, limit=3)] * 2)
        client.search_groups("docs", VECTOR, group_by="owner", limit=3)
        client.recommend("docs", positive=[1], limit=3)


def pinecone():
    from pinecone import Pinecone
    from pinecone.grpc import GrpcIndex

    query = {"vector": VECTOR, "top_k": 3, "namespace": SECRET, "filter": {"owner": SECRET}, "include_metadata": True}
    index = Pinecone(SECRET, ssl_ca_certs=os.environ["SSL_CERT_FILE"]).Index(host=HTTPS)
    index.query(**query)
    index.search(namespace=SECRET, top_k=3, inputs={"text": QUERY})
    index.documents.search(namespace=SECRET, top_k=3, score_by=[{"type": "text", "field": "body", "query": QUERY}])
    host = f"http://127.0.0.1:{PINECONE_GRPC_PORT}"
    GrpcIndex(host=host, api_key=SECRET, secure=False, connect_timeout=60).query(**query)


def pinecone_grpc_tls():
    from pinecone.grpc import GrpcIndex

    index = GrpcIndex(host=f"https://localhost:{PINECONE_GRPCS_PORT}", api_key=SECRET, connect_timeout=60)
    for _ in range(2):
        index.query(vector=VECTOR, top_k=3)


def older_pinecone():
    from pinecone.grpc import GRPCClientConfig, PineconeGRPC

    host = f"localhost:{PINECONE_GRPC_PORT}"
    index = PineconeGRPC(SECRET).Index(host=host, grpc_config=GRPCClientConfig(secure=False))
    index.query(vector=VECTOR, top_k=3, namespace=SECRET, filter={"owner": SECRET})


def weaviate():
    import weaviate
    from weaviate.classes.query import Filter

    options = {"headers": {"x-key": SECRET}, "skip_init_checks": True}
    with weaviate.connect_to_local("127.0.0.1", HTTP_PORT, GRPC_PORT, **options) as client:
        query = client.collections.get("Docs").with_tenant(SECRET).query
        query.near_vector(VECTOR, limit=3, filters=Filter.by_property("owner").equal(SECRET))
        query.near_text(QUERY, limit=3)
        query.hybrid(QUERY, vector=VECTOR, limit=3)
        query.bm25(QUERY, limit=3)
        query.fetch_objects(limit=3)
        with failing():
            client.collections.get("Missing").query.near_text(QUERY, limit=3)


def older_weaviate():
    import weaviate

    query = weaviate.Client(HTTP, additional_headers={"x-key": SECRET}).query
    owned = {"path": ["owner"], "operator": "Equal", "valueText": SECRET}
    query.get("Docs", ["body"]).with_near_vector({"vector": VECTOR}).with_where(owned).with_limit(3).do()
    query.get("Docs", ["body"]).with_near_text({"concepts": [QUERY]}).with_limit(3).do()
    query.get("Docs", ["body"]).with_hybrid(QUERY, vector=VECTOR).with_additional("id").with_limit(3).do()
    query.get("Docs", ["body"]).with_where(owned).do()


def elasticsearch():
    from elasticsearch import Elasticsearch

    client = Elasticsearch(HTTPS, api_key=SECRET, ca_certs=os.environ["SSL_CERT_FILE"])
    knn = {"field": "v", "query_vector": VECTOR, "k": 3, "filter": {"term": {"owner": SECRET}}}
    keywords = {"match": {"text": QUERY}}
    client.search(index="docs", knn=knn, routing=SECRET)
    client.search(index="docs", retriever={"rrf": {"retrievers": [{"standard": {"query": keywords}}, {"knn": knn}]}})
    client.msearch(searches=[{"index": "docs"}, {"knn": knn}] * 2)
    client.search(index="docs", query=keywords)
    with failing():
        client.search(index="missing", knn=knn)


def opensearch():
    from opensearchpy import OpenSearch

    client = OpenSearch(HTTP, http_auth=("user", SECRET), http_compress=True)
    neural = {"neural": {"v": {"query_text": QUERY, "k": 9}}}
    client.search(index="docs", body={"query": {"knn": {"v": {"vector": VECTOR, "k": 3}}}})
    client.search(
        index="docs", body={"size": 3, "query": {"hybrid": {"queries": [{"match": {"text": QUERY}}, neural]}}}
    )


def aws(service):
    import boto3

    keys = {"aws_access_key_id": SECRET, "aws_secret_access_key": SECRET}
    return boto3.client(service, "us-east-1", endpoint_url=HTTPS, verify=os.environ["SSL_CERT_FILE"], **keys)


def hosted():
    from openai import OpenAI

    stores = OpenAI(base_url=f"{HTTPS}/v1", api_key=SECRET).vector_stores
    owned = {"type": "eq", "key": "owner", "value": SECRET}
    stores.search(stores.create(name="docs").id, query=QUERY, max_num_results=3, filters=owned)
    search = {"vectorSearchConfiguration": {"numberOfResults": 3}}
    aws("bedrock-agent-runtime").retrieve(
        knowledgeBaseId="KB12345678", retrievalQuery={"text": QUERY}, retrievalConfiguration=search
    )


def mem0():
    from mem0 import MemoryClient

    client = MemoryClient(SECRET, HTTPS)
    client.search(QUERY, filters={"user_id": SECRET}, top_k=3)
    client.add(MESSAGES, user_id=SECRET)
    client.update(IDS[0], text=QUERY)
    client.delete(IDS[0])
    client.delete_all(user_id=SECRET)


def older_mem0():
    mem0()


def zep():
    from zep_cloud.client import Zep

    client = Zep(api_key=SECRET, base_url=f"{HTTPS}/api/v4")
    list(client.graph.search_edges(SECRET, query=QUERY))
    client.thread.get_context(SECRET)
    client.thread.add_messages(SECRET, messages=MESSAGES)
    client.graph.delete(SECRET)


def older_zep():
    from zep_cloud.client import Zep

    client = Zep(api_key=SECRET, base_url=f"{HTTPS}/api/v2")
    client.graph.search(user_id=SECRET, query=QUERY, limit=3)
    client.thread.get_user_context(SECRET)
    client.thread.add_messages(SECRET, messages=MESSAGES)
    client.graph.delete(SECRET)


def agentcore():
    control, client = aws("bedrock-agentcore-control"), aws("bedrock-agentcore")
    store = {"memoryId": control.create_memory(name="prefs", eventExpiryDuration=30)["memory"]["id"]}
    client.retrieve_memory_records(**store, namespace=SECRET, searchCriteria={"searchQuery": QUERY, "topK": 3})
    session = store | {"actorId": SECRET, "sessionId": SECRET}
    turn = {"conversational": {"role": "USER", "content": {"text": QUERY}}}
    client.create_event(**session, eventTimestamp=0, payload=[turn])
    client.delete_event(**session, eventId="1#a")
    control.delete_memory(**store)


def chat(*messages, **options):
    from openai import OpenAI

    return OpenAI().chat.completions.create(model="gpt-4o", messages=messages, **options).choices[0].message


def answer_from(search):
    """Embeds the query, searches with its vector, and asks a model about the texts found."""
    from openai import OpenAI

    vector = OpenAI().embeddings.create(model="text-embedding-3-small", input=QUERY).data[0].embedding
    chat({"role": "user", "content": "\n".join([*search(vector), QUERY])})


def answer_over_grpc():
    import weaviate

    with weaviate.connect_to_local("127.0.0.1", HTTP_PORT, GRPC_PORT, skip_init_checks=True) as client:
        query = client.collections.get("Docs").query
        answer_from(lambda vector: [found.properties["body"] for found in query.near_vector(vector).objects])


def answer_over_rest():
    from qdrant_client import QdrantClient

    search = QdrantClient(HTTP, check_compatibility=False).query_points
    answer_from(lambda vector: [point.payload["page_content"] for point in search("docs", vector).points])


def agent():
    """Its two tools search by keywords, and in its memory."""
    from elasticsearch import Elasticsearch
    from mem0 import MemoryClient

    index, memory = Elasticsearch(HTTP), MemoryClient(SECRET, HTTPS)
    tools = {
        "lookup": lambda words: index.search(index="docs", query={"match": {"text": words}}),
        "recall": lambda words: memory.search(words, filters={"user_id": SECRET}),
    }
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    reply = chat(*MESSAGES, tools=offered)
    results = []
    for call in reply.tool_calls:
        tools[call.function.name](json.loads(call.function.arguments)["words"])
        results.append({"role": "tool", "tool_call_id": call.id, "content": "Found."})
    chat(*MESSAGES, reply, *results, tools=offered)


# Clients log their errors, which quote what was planted.
logging.disable()
globals()[sys.argv[1]]()

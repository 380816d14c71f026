"""Compares the costs in a span file with those of the Python genai-prices package, at the built-in table's version.

Each span is priced from its attributes. With --recordings, a span that replays a recorded exchange is priced from
that response instead, by the package's own extractors. Only costs that overhear takes from the table can differ.
"""

import argparse
import base64
import json
import math
import struct
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

from genai_prices import Usage, calc_price, data_snapshot

COUNTS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "output_reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
# The package's extractors for each recorded API, of which a provider has at most one.
FLAVORS = {
    "openai.chat": ["chat", "default"],
    "openai.completions": ["chat"],
    "openai.responses": ["responses"],
    "openai.embeddings": ["embeddings"],
    "anthropic.messages": ["anthropic", "default"],
    "gemini.generate_content": ["default"],
    "bedrock.converse": ["default"],
    "bedrock.invoke": ["anthropic"],
    "cohere.chat": ["default"],
    "cohere.embed": ["embeddings"],
}
# For a host that the table's patterns don't know.
TABLE_IDS = {
    "aws.bedrock": "aws",
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.vertex_ai": "google",
    "mistral_ai": "mistral",
    "x_ai": "x-ai",
}


def read_spans(path):
    for line in path.read_text().splitlines():
        for resource in json.loads(line).get("resourceSpans", []):
            for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
                attributes = {entry["key"]: next(iter(entry["value"].values())) for entry in span["attributes"]}
                if "gen_ai.usage.input_tokens" in attributes and not attributes.get("overhear.usage.missing"):
                    yield datetime.fromtimestamp(int(span["startTimeUnixNano"]) / 1e9, UTC), attributes


def read_recordings(folder):
    """Keyed by what a span shows of an exchange."""
    recordings = {}
    for file in folder.rglob("*.json"):
        for exchange in json.loads(file.read_text())["exchanges"]:
            if expect := exchange["expect"]:
                fields = ("request_model", "response_id", "input_tokens", "output_tokens")
                recordings[tuple(str(expect.get(field)) for field in fields)] = exchange
    return recordings


def events(response):
    """The JSON objects of a body, streamed or not."""
    body = base64.b64decode(response["body_base64"]) if "body_base64" in response else response["body"].encode()
    while body.startswith(b"\0"):
        total, headers = struct.unpack_from(">II", body)
        event, body = json.loads(body[12 + headers : total - 4]), body[total:]
        yield json.loads(base64.b64decode(event["bytes"])) if "bytes" in event else event
    try:
        whole = json.loads(body)
        yield from whole if isinstance(whole, list) else [whole]
    except ValueError:
        lines = (line.removeprefix(b"data:").strip() for line in body.splitlines())
        yield from (json.loads(line) for line in lines if line.startswith(b"{"))


def final_body(response):
    """Folds a stream into one body, in which the last of each count stands."""
    body = {}
    for event in events(response):
        for part in (event, *(event.get(key) for key in ("message", "response", "delta", "x_groq", "metadata"))):
            for key, value in part.items() if isinstance(part, dict) else ():
                if key in ("usage", "usageMetadata", "meta") and value:
                    body.setdefault(key, {}).update({name: count for name, count in value.items() if count is not None})
                elif key == "service_tier":
                    body[key] = value
    return body


def extract(provider, exchange):
    """The usage and tier that the package finds in a response, or None."""
    body = final_body(exchange["response"])
    tier = body.get("service_tier") or body.get("usageMetadata", {}).get("serviceTier")
    for flavor in FLAVORS.get(exchange["expect"]["api"], []):
        try:
            return provider.extract_usage(body, api_flavor=flavor)[1], tier
        except (ValueError, AttributeError):  # It has no such extractor, or fails on Vertex's numeric enums.
            continue
    return None


def price(time, span, recordings):
    """The package's price, or None; and where the counts came from."""
    snapshot = data_snapshot.get_snapshot()
    keys = ("request.model", "response.id", "usage.input_tokens", "usage.output_tokens")
    exchange = recordings.get(tuple(str(span.get(f"gen_ai.{key}")) for key in keys))
    path = urlsplit(exchange["request"]["url"]).path if exchange else "/"
    name = span["gen_ai.provider.name"]
    try:
        provider = snapshot.find_provider(None, None, f"https://{span.get('server.address')}{path}")
    except LookupError:
        provider = data_snapshot.find_provider_by_id(snapshot.providers, TABLE_IDS.get(name, name))
    if not provider:
        return None, "span"
    extracted = exchange and extract(provider, exchange)
    counts = {key: int(span[attribute]) for key, attribute in COUNTS.items() if attribute in span}
    for unit in span.get("overhear.billing.units", {}).get("values", []):
        name, count = unit["stringValue"].split("=")
        counts[name] = int(count)
    usage, tier = extracted or (Usage(**counts), span.get("overhear.billing.tier"))
    source = "response" if extracted else "span"
    asked, served = span.get("gen_ai.request.model"), span.get("gen_ai.response.model")
    for model in filter(None, [asked, served] if provider.id == "aws" else [served or asked]):
        try:
            context = {"service_tier": tier} if tier else None
            cost = calc_price(
                usage, model, provider_id=provider.id, genai_request_timestamp=time, price_context=context
            )
            return float(cost.total_price), source
        except LookupError:
            continue
    return None, source


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spans", type=Path, help="written by overhear's --out")
    parser.add_argument("--recordings", type=Path, help="the folder of recorded exchanges that was replayed")
    arguments = parser.parse_args()
    recordings = read_recordings(arguments.recordings) if arguments.recordings else {}
    tally = Counter()
    for time, span in read_spans(arguments.spans):
        if span.get("overhear.cost.source") == "provider":
            tally["stated by the provider"] += 1
            continue
        (theirs, source), ours = price(time, span, recordings), span.get("overhear.cost.usd")
        if "overhear.cost.at_least_usd" in span:
            tally["a lower bound"] += 1
        elif theirs is None and ours is None:
            tally["priced by neither"] += 1
        elif theirs is not None and ours is not None and math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-15):
            tally[f"equal, with counts from the {source}"] += 1
        else:
            tally["different"] += 1
            terms = {
                key.rpartition(".")[2]: value for key, value in span.items() if key.startswith("overhear.billing.")
            }
            print(f"{span.get('gen_ai.request.model')} {span.get('gen_ai.response.id')}: {ours}, not {theirs} {terms}")
    print("\n".join(f"{count:5} {outcome}" for outcome, count in sorted(tally.items())))
    return not tally or "different" in tally


if __name__ == "__main__":
    sys.exit(main())

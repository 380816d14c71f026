"""Prices every model of the built-in table with overhear and with the Python genai-prices package, and compares.

Each model gets a short and a long prompt, on two dates, in the standard tier and in each tier that it has prices for.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime

from genai_prices import Usage, calc_price, data

TIMES = [datetime(2026, 3, 1, 3, tzinfo=UTC), datetime.now(UTC)]
INPUTS = [10_000, 600_000]


def cases():
    for provider in data.providers:
        for model in provider.models:
            variants = {item for variant in model.price_variants or [] for item in variant.when.items()}
            tiers = [item for item in variants if item[0] in ("service_tier", "processing") and item[1] != "default"]
            times_and_tiers = [(time, None) for time in TIMES] + [(TIMES[-1], tier) for tier in sorted(tiers)]
            for (time, tier), tokens in itertools.product(times_and_tiers, INPUTS):
                yield provider.id, model.id, time, tier, tokens


def span_line(number, seller, model, time, tier, tokens):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": 1000,
        "gen_ai.usage.cache_read.input_tokens": 4000,
        "gen_ai.usage.cache_creation.input_tokens": 2000,
        "overhear.billing.seller": seller,
        **({"overhear.billing.tier": tier[1]} if tier else {}),
    }
    nanos = int(time.timestamp()) * 10**9
    span = {
        "traceId": f"{number:032x}",
        "spanId": f"{number:016x}",
        "startTimeUnixNano": nanos,
        "endTimeUnixNano": nanos,
        "attributes": [
            {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": value}}
            for key, value in attributes.items()
        ],
    }
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})


def package_price(seller, model, time, tier, tokens):
    usage = Usage(input_tokens=tokens, output_tokens=1000, cache_read_tokens=4000, cache_write_tokens=2000)
    context = dict([tier]) if tier else None
    try:
        price = calc_price(usage, model, provider_id=seller, genai_request_timestamp=time, price_context=context)
    except LookupError:  # Some entries' ids are no names of their models.
        return None
    return float(price.total_price)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overhear", help="the binary")
    binary = parser.parse_args().overhear
    numbered = list(enumerate(cases(), 1))
    with tempfile.NamedTemporaryFile("w") as no_prices:
        print("[]", file=no_prices, flush=True)
        spans = "\n".join(span_line(number, *case) for number, case in numbered)
        shown = subprocess.check_output(
            [binary, "show", "--json", "--prices", no_prices.name, "-"], input=spans.encode()
        )
    traces = {int(trace["id"], 16): trace for trace in json.loads(shown)["traces"]}
    tally = Counter()
    for number, case in numbered:
        ours, theirs = traces[number].get("cost_usd"), package_price(*case)
        if ours is None:
            tally["priced by neither" if not theirs else "absent or a lower bound in overhear"] += 1
        elif theirs is not None and math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-12):
            tally["equal"] += 1
        else:
            tally["different"] += 1
            print(*case, f": {ours}, not {theirs}")
    print("\n".join(f"{count:6} {outcome}" for outcome, count in sorted(tally.items())))
    return "equal" not in tally or "different" in tally


if __name__ == "__main__":
    sys.exit(main())

"""Prints the figures of the installed genai-prices package as overhear's price table, one model to a line."""

import dataclasses
import datetime
import decimal
import importlib
import importlib.metadata
import json
import subprocess
import sys
import tomllib
from typing import Any

PACKAGE = "genai-prices"
# Descriptions, comments and the rules for reading responses are left out.
PROVIDER_KEYS = ("id", "name", "api_pattern", "provider_match", "fallback_model_providers")
MODEL_KEYS = ("id", "match", "prices", "price_variants")


def plain(value: Any) -> Any:
    """One of the package's objects, as its published JSON spells it."""
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value) or type(value).__name__ == "ModelPrice":
        return {key.rstrip("_"): plain(item) for key, item in vars(value).items() if item is not None}
    return value


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def model_line(model: dict[str, Any]) -> str:
    if model["match"] == {"equals": model["id"]}:
        del model["match"]
    return compact({key: model[key] for key in MODEL_KEYS if key in model})


def provider_lines(provider: dict[str, Any]) -> str:
    head = compact({key: provider[key] for key in PROVIDER_KEYS if key in provider})
    models = ",\n".join(map(model_line, provider["models"]))
    return f'{head[:-1]},"models":[\n{models}\n]}}'


def release_date(version: str) -> str:
    """The package does not say when it was published, and nor does pip, but uv's lock files do."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--no-deps", "--format=pylock.toml"]
    lock = tomllib.loads(subprocess.check_output(command, input=f"{PACKAGE}=={version}", text=True))
    return str(lock["packages"][0]["wheels"][0]["upload-time"].date())


def main() -> None:
    version = importlib.metadata.version(PACKAGE)
    head = compact(
        {
            "source": f"{PACKAGE} {version}",
            "date": release_date(version),
            "credit": "Pydantic Services Inc. and contributors, https://github.com/pydantic/genai-prices",
            "licence": "MIT",
        }
    )
    providers = plain(importlib.import_module("genai_prices.data").providers)
    lines = ",\n".join(map(provider_lines, providers))
    print(f'{head[:-1]},"providers":[\n{lines}\n]}}')


if __name__ == "__main__":
    main()

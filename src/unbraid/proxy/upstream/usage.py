"""Token counts, as an upstream reports them. They come from another program, and may be anything."""

from typing import Any

from unbraid.proxy.request import JsonObject
from unbraid.wire.blocks import Usage

_MOST_TOKENS = 2**31 - 1


def checked_usage(reported: JsonObject) -> JsonObject:
    """In OpenAI's shape, without what is not a count."""
    usage: JsonObject = _counts(reported)
    for name in ("prompt_tokens_details", "completion_tokens_details"):
        if isinstance(reported.get(name), dict):
            usage[name] = _counts(reported[name])
    usage.setdefault("prompt_tokens", 0)
    usage.setdefault("completion_tokens", 0)
    usage.setdefault("total_tokens", usage["prompt_tokens"] + usage["completion_tokens"])
    return usage


def added_up(of_choices: list[JsonObject]) -> JsonObject:
    """The choices share one prompt."""
    first = of_choices[0]
    completion_tokens = sum(usage["completion_tokens"] for usage in of_choices)
    return {**first, "completion_tokens": completion_tokens, "total_tokens": first["prompt_tokens"] + completion_tokens}


def counts_of(usage: JsonObject | None) -> Usage:
    """`usage` has been checked."""
    if usage is None:
        return Usage()
    cached_tokens = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return Usage(
        prompt_tokens=usage["prompt_tokens"],
        cached_tokens=min(cached_tokens, usage["prompt_tokens"]),
        completion_tokens=usage["completion_tokens"],
        reasoning_tokens=usage.get("completion_tokens_details", {}).get("reasoning_tokens", 0),
    )


def written_tokens(reported: Any) -> int | None:
    count = reported.get("completion_tokens") if isinstance(reported, dict) else None
    return count if _is_count(count) else None


def finite_numbers(reported: JsonObject) -> JsonObject:
    return {name: value for name, value in reported.items() if type(value) in (int, float) and abs(value) < 1e18}


def _counts(reported: JsonObject) -> dict[str, int]:
    return {name: value for name, value in reported.items() if name.endswith("_tokens") and _is_count(value)}


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= _MOST_TOKENS

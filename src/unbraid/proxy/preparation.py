"""From a request's body to the ways of serving it. Unless that is sure to be quick, a worker does it."""

import json
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from unbraid.proxy.chat_route.translation import Translated, translated
from unbraid.proxy.errors import ApiError, FullContextError, invalid
from unbraid.proxy.metrics import MOST_NOTICES_OF_A_REQUEST
from unbraid.proxy.protocols import ClientProtocol
from unbraid.proxy.request import JsonObject, Request
from unbraid.proxy.steering import Steering
from unbraid.proxy.upstream.plan import Plan, Wording
from unbraid.proxy.workers import Workers
from unbraid.templates.prompt import Prompt

_QUICK_BODY_BYTES = 4096
# What comes back from a worker is unpickled in one go, which takes time for every value.
_MOST_VALUES = 200_000
# With these, a schema multiplies the time that it takes to judge a value.
_BRANCHING = re.compile(r'"(\$ref|allOf|anyOf|oneOf|if|not|contains|uniqueItems|pattern\w*|dependent\w+)":')
_LARGE_SCHEMA_CHARACTERS = 32_768
# Each token of an answer is searched for them.
_MOST_STOP_STRINGS = 1024
_LONGEST_STOP_STRING = 1024


class Prepared(Struct, frozen=True):
    request: Request
    """Without its messages, which are in the plans' prompts."""
    plans: list[Plan]
    has_slow_schemas: bool = False
    """Reading a call by its tool's schema, or judging it, can take long enough to hold up other streams."""
    has_branching_schemas: bool = False
    """Judging a call can take that long, which for a tool that is not strict is done only at the end."""
    call_ids: frozenset[str] = frozenset()
    """Those in the history."""
    prompt: Prompt | None = None
    """Kept only if a thinking budget may make the reply go on from it."""
    failure: FullContextError | None = None
    """There are no plans, and the client must be told so as if the upstream had said it, which may be in a stream."""
    with_pictures: Translated | None = None
    """For the upstream's chat route. The plans are for when that cannot take the pictures."""


async def prepare(protocol: ClientProtocol, body: bytes, steering: Steering, workers: Workers) -> Prepared:
    try:
        if len(body) <= _QUICK_BODY_BYTES:
            request = protocol.read(body)
            if not steering.needs_grammar(request):
                return _prepared(request, steering)
        return await workers.run(_read_and_prepared, protocol, body, steering, size=len(body))
    except RecursionError:
        raise ApiError(400, "the body is nested too deeply") from None


async def prompt_of(protocol: ClientProtocol, body: bytes, steering: Steering, workers: Workers) -> Wording:
    """The prompt alone, for counting its tokens."""
    try:
        return await workers.run(_read_prompt, protocol, body, steering, size=len(body))
    except RecursionError:
        raise ApiError(400, "the body is nested too deeply") from None


def warm_up() -> None:
    """To find this function, a worker must import all that a preparation needs."""


def _read_prompt(protocol: ClientProtocol, body: bytes, steering: Steering) -> Wording:
    return steering.wording(steering.render(protocol.read(body)))


def _read_and_prepared(protocol: ClientProtocol, body: bytes, steering: Steering) -> Prepared:
    request = protocol.read(body)
    if _has_more_values([request.tools, request.withheld_tools, request.answer_schema, request.options], _MOST_VALUES):
        message = f"the tools, schemas and options of a request may hold at most {_MOST_VALUES:,} JSON values"
        raise ApiError(400, message)
    return _prepared(request, steering)


def _prepared(request: Request, steering: Steering) -> Prepared:
    if len(request.stop) > _MOST_STOP_STRINGS or any(len(text) > _LONGEST_STOP_STRING for text in request.stop):
        raise invalid("stop", f"may hold {_MOST_STOP_STRINGS:,} strings of {_LONGEST_STOP_STRING:,} characters each")
    notices = [*steering.model.notices, *request.notices]
    rest = replace(request, messages=[], pictures=None, template_variables={}, notices=[])
    try:
        prompt = steering.render(request)
    except FullContextError as error:
        return Prepared(rest, [], failure=error)
    plans = steering.plans(request, notices, prompt)
    rest.notices.extend(list(dict.fromkeys(notices))[:MOST_NOTICES_OF_A_REQUEST])
    calls = (call for message in request.messages for call in message.get("tool_calls") or ())
    return Prepared(
        rest,
        plans,
        has_slow_schemas=any(_is_slow(tool["function"]) for tool in request.tools),
        has_branching_schemas=_BRANCHING.search(json.dumps(request.tools)) is not None,
        call_ids=frozenset(call["id"] for call in calls if call.get("id")),
        prompt=None if request.thinking_budget is None else prompt,
        with_pictures=translated(request, steering.model.conversation.spellings) if request.pictures else None,
    )


def _is_slow(function: JsonObject) -> bool:
    schema = json.dumps(function.get("parameters"))
    is_judged = bool(function.get("strict"))
    return len(schema) > _LARGE_SCHEMA_CHARACTERS or (is_judged and _BRANCHING.search(schema) is not None)


def _has_more_values(values: list[Any], most: int) -> bool:
    for value in values:  # It grows as it is read.
        if isinstance(value, (dict, list)):
            values += value.values() if isinstance(value, dict) else value
            if len(values) > most:
                return True
    return False

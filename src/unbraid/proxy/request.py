"""A request in no protocol's terms. A protocol's reader makes one, and the rest of the proxy sees nothing else."""

from typing import Any

from msgspec import Struct

from unbraid.tools.policy import ToolPolicy

JsonObject = dict[str, Any]


class Request(Struct, frozen=True, kw_only=True):
    model: str
    messages: list[JsonObject]
    """As `Conversation.prompt` takes them."""
    tools: list[JsonObject]
    """What the model is shown. Without a grammar, not showing a tool is the only way to keep it from being called."""
    policy: ToolPolicy
    answer_schema: JsonObject | None
    template_variables: JsonObject
    reasoning_effort: str | None
    stream: bool
    include_usage: bool
    n: int
    max_tokens: int | None
    stop: list[str]
    options: JsonObject
    """Sampling options, which the upstream checks."""

    @property
    def has_strict_tool(self) -> bool:
        functions = (tool["function"] for tool in self.tools)
        return any(function.get("strict") and not self.policy.rules_out(function["name"]) for function in functions)


class Plan(Struct, frozen=True):
    """A prompt, with anything prefilled, and the fields that constrain what follows it."""

    prompt: str
    constraint: JsonObject = {}

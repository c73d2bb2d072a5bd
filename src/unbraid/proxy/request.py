"""A request in no protocol's terms. A protocol's reader makes one, and the rest of the proxy sees nothing else."""

import re
from typing import Any, Literal

from msgspec import Struct

from unbraid.tools.policy import ToolPolicy
from unbraid.wire.responses import ToolOrigin

JsonObject = dict[str, Any]
Notices = list[str]
"""Lines for the log about what was not acted on. Each is logged once, and none quotes a conversation."""


class Pictures(Struct, frozen=True):
    messages: list[JsonObject]
    """A request's, with each picture's number between two marks in the text."""
    mark: str
    """Random, so that no text can spell it."""
    urls: list[str]

    @property
    def places(self) -> re.Pattern[str]:
        return re.compile(rf"{self.mark}(\d+){self.mark}")


class Request(Struct, frozen=True, kw_only=True):
    model: str
    messages: list[JsonObject]
    """As `Conversation.prompt` takes them. A note stands in the place of each picture."""
    pictures: Pictures | None = None
    begun_answer: str = ""
    """Text that the model is to go on from."""
    begun_reasoning: str = ""
    """The reasoning before `begun_answer`. If that is empty, the model is to go on reasoning from here."""
    tools: list[JsonObject]
    """What the model is shown. Without a grammar, not showing a tool is the only way to keep it from being called."""
    withheld_tools: list[JsonObject] = []
    """With `tool_choice: "none"`, all that were offered. Showing them keeps the prompt's start, and so its cache."""
    policy: ToolPolicy
    answer_schema: JsonObject | None
    template_variables: JsonObject
    reasoning_effort: str | None
    thinking: bool | None = None
    thinking_budget: int | None = None
    """The most tokens of reasoning, after which the model must answer."""
    hides_reasoning: bool = False
    stream: bool
    include_usage: bool = True
    n: int = 1
    max_tokens: int | None
    stop: list[str] = []
    options: JsonObject
    """Sampling options, which the upstream checks."""
    logprobs: int | None = None
    """If log probabilities are asked for, the number of alternatives to give with each token."""
    return_token_ids: bool = False
    notices: Notices
    echo: JsonObject = {}
    """What the reply repeats of the request."""
    tool_origins: dict[str, ToolOrigin] = {}
    purpose: Literal["answer", "summary", "cache"] = "answer"
    """A summary replaces the conversation. To fill the upstream's cache, one token is asked for and dropped."""
    kept_with_summary: str = ""
    """What must outlast the conversation that a summary replaces, as JSON."""

    @property
    def strict_tools(self) -> list[JsonObject]:
        strict = (tool for tool in self.tools if tool["function"].get("strict"))
        return [tool for tool in strict if not self.policy.rules_out(tool["function"]["name"])]


class Sampled(Struct, frozen=True, kw_only=True):
    """Tokens of one choice as the model sampled them, markup included. Each list is empty unless it was asked for."""

    logprobs: list[JsonObject] = []
    """As in a chat completion: `token`, `logprob`, `bytes`, and `top_logprobs` with those three for each."""
    ids: list[int] = []
    prompt_ids: list[int] = []

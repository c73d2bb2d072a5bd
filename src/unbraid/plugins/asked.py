"""One request, in the terms that both engines' plugins share."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from unbraid.tools.policy import ToolChoiceError, ToolPolicy, policy_of


class Asked(Struct, frozen=True):
    prompt: str = ""
    tools: Sequence[Any] | None = ()
    """Those whose calls are returned. `None`: not known."""
    policy: ToolPolicy = ToolPolicy()
    answer_is_json: bool = False
    """A schema constrains the answer."""


def policy_for(tools: Sequence[Any], tool_choice: Any, parallel_tool_calls: bool | None) -> ToolPolicy:
    """The engine has checked `tool_choice`. One that names a hosted tool, which it runs itself, restricts nothing."""
    try:
        return policy_of(tools, tool_choice, parallel_tool_calls)
    except ToolChoiceError:
        if isinstance(tool_choice, str):
            raise
        return policy_of(tools, "auto", parallel_tool_calls)

"""A model's chat template, ready to render: Jinja source, or a tokenizer that writes prompts in code."""

import functools
import json
import re
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jinja2

from unbraid.templates import sandbox
from unbraid.templates.history import HistoryStyle, learn_style

_MAX_SOURCE_CHARACTERS = 1024 * 1024
_PLAIN_TEMPLATE = "Tq7template"


class TemplateError(ValueError):
    """A template could not be compiled, or refused a conversation."""


class RunawayTemplateError(TemplateError):
    """A template took too long, or was given more than it could render."""


class ChatTemplate:
    """Compiled once, and safe to render from any number of threads.

    `special_tokens` maps variables such as `bos_token` to their text. Some models keep a second template for
    conversations without tools: that is `source_without_tools`. `origin` says where the template was found.
    `added_tokens` are those of the model's vocabulary, if it is known.
    """

    def __init__(
        self,
        source: str,
        special_tokens: Mapping[str, str] | None = None,
        *,
        source_without_tools: str | None = None,
        origin: str = "",
        added_tokens: Collection[str] = (),
    ) -> None:
        self.source = source
        self.special_tokens = dict(special_tokens or {})
        self.origin = origin
        self.added_tokens = added_tokens
        self._with_tools = _compile(source)
        self._without_tools = self._with_tools if source_without_tools is None else _compile(source_without_tools)
        # FireFunction's template knows no `tools`. It wants them as text, and the date.
        self._takes_functions = {"tools", "functions"}.intersection(re.findall(r"\w+", source)) == {"functions"}

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        add_generation_prompt: bool = False,
        **variables: Any,
    ) -> str:
        """The prompt for plain JSON data, as `apply_chat_template` writes it. See also `history.adapt`."""
        return self.render_within(
            10, {**variables, "messages": messages, "tools": tools, "add_generation_prompt": add_generation_prompt}
        )

    def render_within(self, seconds: float, variables: Mapping[str, Any]) -> str:
        """Render with these variables, in at most so much processor time."""
        defaults: dict[str, Any] = {
            "bos_token": "",
            "eos_token": "",
            "tools": None,
            "documents": None,
            "add_generation_prompt": False,
        }
        if self._takes_functions:
            functions = json.dumps(variables.get("tools") or [], ensure_ascii=False, indent=2)
            defaults |= {"functions": functions, "datetime": time.strftime("%b %d %Y")}
        compiled = self._without_tools if variables.get("tools") is None else self._with_tools
        try:
            return sandbox.run(compiled, {**defaults, **self.special_tokens, **variables}, seconds)
        except (sandbox.Runaway, MemoryError) as error:
            raise RunawayTemplateError(f"the chat template was stopped: {str(error) or 'out of memory'}") from None
        except Exception as error:  # A template can raise whatever the Python operations in it raise.
            raise TemplateError(f"the chat template failed: {error}") from None

    @functools.cached_property
    def history(self) -> HistoryStyle:
        """How the template wants earlier turns, learned on first use by rendering a few."""
        return learn_style(self.attempt)

    def attempt(self, variables: Mapping[str, Any]) -> str | TemplateError:
        """Render a small trial conversation. A refusal is returned, as it is an answer too; a runaway is raised."""
        try:
            return self.render_within(1, variables)
        except RunawayTemplateError:
            raise
        except TemplateError as error:
            return error


class CodedTemplate(ChatTemplate):
    """A tokenizer that writes its prompts in Python, as Mistral's and DeepSeek's do.

    It renders through `apply_chat_template`. That is the caller's own code, so no bound applies.
    """

    def __init__(self, tokenizer: Any) -> None:
        super().__init__("", origin=str(getattr(tokenizer, "name_or_path", "") or "the tokenizer"))
        self._tokenizer = tokenizer

    def render_within(self, seconds: float, variables: Mapping[str, Any]) -> str:
        options = {"add_generation_prompt": False, **variables}
        messages = options.pop("messages")
        try:
            # Some control tokens have no text that would be read as them, so the tokens are what counts.
            ids = self._tokenizer.apply_chat_template(messages, tokenize=True, return_dict=False, **options)
            return str(self._tokenizer.decode(ids, skip_special_tokens=False))
        except Exception as error:  # Each tokenizer has its own way to refuse a conversation.
            raise TemplateError(f"the tokenizer's apply_chat_template failed: {error}") from None


def renders_in_code(tokenizer: Any) -> bool:
    """Whether it writes prompts without regard to a template. Some that do have a `chat_template` all the same."""
    if not hasattr(tokenizer, "apply_chat_template"):
        return False
    question = [{"role": "user", "content": "Hello."}]
    try:
        text = tokenizer.apply_chat_template(question, chat_template=_PLAIN_TEMPLATE, tokenize=False)
    except Exception:  # It may refuse a template, or this conversation.
        return not getattr(tokenizer, "chat_template", None)
    return _PLAIN_TEMPLATE not in text


def _compile(source: str) -> jinja2.Template:
    if not isinstance(source, str):
        raise TypeError(f"a chat template is its source text, not {type(source).__name__}")
    if len(source) > _MAX_SOURCE_CHARACTERS:
        raise TemplateError(f"the chat template is longer than {_MAX_SOURCE_CHARACTERS:,} characters")
    try:
        return sandbox.compile_template(source.removeprefix("\ufeff"))
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"the chat template is not valid Jinja: line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError, ValueError) as error:
        raise TemplateError(f"the chat template cannot be compiled: {error}") from None

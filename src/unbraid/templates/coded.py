"""A tokenizer that writes its prompts in Python, and not from a Jinja template, as Mistral's and DeepSeek's do."""

from collections.abc import Mapping
from typing import Any

from unbraid.templates.template import ChatTemplate, TemplateError

_PLAIN_TEMPLATE = "Tq7template"


class CodedTemplate(ChatTemplate):
    """Renders through `apply_chat_template`. That is the caller's own code, so no bound applies."""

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

"""The commonest chunk of a chat stream, straight as bytes. It only skips work."""

import msgspec

from unbraid.events import CallArguments, Content, Event, Reasoning
from unbraid.wire.chat import OpenAIStream

_encode = msgspec.json.Encoder().encode
_TEXT = "Zq9text"


class EncodingStream(OpenAIStream):
    """For the events of a server's `Output`, which has already dealt with withdrawn calls."""

    def __init__(self, model: str, *, id: str, created: int, choice: int) -> None:
        super().__init__(model, id=id, created=created, choice=choice)
        self._around_text: dict[type[Event] | int, tuple[bytes, bytes]] = {}  # by kind of text, or by call

    def encoded(self, event: Event) -> bytes | None:
        """The one chunk that `feed` would give, encoded. `None` if `feed` is needed."""
        key: type[Event] | int
        if type(event) is Content or type(event) is Reasoning:
            key = type(event)
        elif type(event) is CallArguments and "\\u" not in event.text:
            key = event.index
        else:
            return None
        if not self._role_sent or self._pieces.held:
            return None
        try:
            text = _encode(event.text)
        except UnicodeEncodeError:  # Half a surrogate pair.
            return None
        before, after = self._around_text.get(key) or self._learn(key, event)
        return before + text + after

    def _learn(self, key: type[Event] | int, event: Content | Reasoning | CallArguments) -> tuple[bytes, bytes]:
        (chunk,) = self.feed([msgspec.structs.replace(event, text=_TEXT)])
        before, _, after = _encode(chunk).rpartition(_encode(_TEXT))
        self._around_text[key] = before, after
        return before, after

"""Reasoning that opens a stream's content is sent as reasoning while it comes.

This only makes text arrive sooner. Where it is in doubt it gives no more, and the reading of the whole reply decides.
"""

from collections.abc import Callable

from unbraid.mending.markup import LONGEST_MARKER, Markers
from unbraid.mending.quoting import quoting_at
from unbraid.mending.reasoning import opening_of, split_reasoning, without_blank_start
from unbraid.mending.request import Request

_LOOKAHEAD = 2
"""Characters after a marker that tell its use from its mention."""

Texts = tuple[str, str]
"""Reasoning, and answer."""
_NOTHING = "", ""


class Opening:
    """Takes the content's pieces, and gives what can be sent of them. Each state is a method."""

    def __init__(self, request: Request, *, expects_closer: bool) -> None:
        self._request = request
        self._markup = request.markup
        self._closers = self._markup.lone_closers
        self._step: Callable[[str], Texts] = self._start
        self._pieces: list[str] = []  # all of the content, until the answer begins
        self._waiting = ""
        self._sent = 0  # characters of reasoning
        self._header_length = 0
        self._expects_closer = expects_closer
        self._has_own_reasoning = False
        self.has_changed = False
        """What it gives is not what it took."""
        self.is_plain = False
        """Nothing opens the content. It has given all that it took, and need not be asked again."""

    def feed(self, text: str, *, has_own_reasoning: bool) -> Texts:
        """`has_own_reasoning`: the server has sent some in its field."""
        self._has_own_reasoning = has_own_reasoning
        if self._step != self._answer:
            self._pieces.append(text)
        return self._step(text)

    def _go(self, step: Callable[[str], Texts], text: str) -> Texts:
        self._step, self._waiting = step, ""
        return step(text)

    def _start(self, text: str) -> Texts:
        self._waiting = text = (self._waiting + text).lstrip()
        if _may_begin(text, self._markup.leads):
            return _NOTHING
        if opening := opening_of(text, self._request):
            self._closers = opening.thought.closers
            return self._open(text[opening.end :]) if opening.is_sure else self._go(self._await_closer, text)
        for header in self._markup.headers:
            if opener := header.openers.whole.match(text):
                self._closers, self._header_length = header.closers, opener.end()
                return self._open(text[opener.end() :])
        if self._markup.answer_openers.whole.match(text):
            self.has_changed = True
            return self._go(self._before_answer, text)
        if self._closers.whole.search(text) or (self._expects_closer and not self._has_own_reasoning):
            return self._go(self._await_closer, text)
        return self._plain()

    def _plain(self) -> Texts:
        self.is_plain = True
        return "", "".join(self._pieces)

    def _open(self, reasoning: str) -> Texts:
        if self._has_own_reasoning:  # It may be the same again.
            return self._go(self._await_closer, reasoning)
        self.has_changed = True
        return self._go(self._reasoning, reasoning)

    def _await_closer(self, text: str) -> Texts:
        """Until a closer comes, this may be the answer."""
        text = self._waiting + text
        self._waiting = text[-LONGEST_MARKER:]
        closer = self._closers.whole.search(text)
        return self._close() if closer and len(text) - closer.end() >= _LOOKAHEAD else _NOTHING

    def _reasoning(self, text: str) -> Texts:
        text = self._waiting + text if self._sent else (self._waiting + text).lstrip()
        found = filter(None, (self._closers.begun.search(text), self._markup.lone_closers.begun.search(text)))
        closer = min(found, key=lambda each: each.start(), default=None)
        if closer and len(text) - closer.end() >= _LOOKAHEAD:
            return self._close() if self._closers.whole.match(text, closer.start()) else self._go(self._doubt, "")
        clear = text[: closer.start() if closer else len(text)].rstrip()
        self._waiting = text[len(clear) :]
        self._sent += len(clear)
        if len(self._waiting) > 2 * LONGEST_MARKER:  # endless whitespace
            self._step = self._doubt
        return clear, ""

    def _close(self) -> Texts:
        texts = self._split("".join(self._pieces))
        if texts is None:
            return self._go(self._doubt, "")
        reasoning, rest = texts
        may_be_data = quoting_at(reasoning, len(reasoning)).is_quoted or self._markup.call_openers.whole.search(
            reasoning
        )
        if may_be_data or (reasoning and self._has_own_reasoning):
            return self._go(self._doubt, "")
        self.has_changed = True
        return reasoning[self._sent :], self._go(self._before_answer, rest)[1]

    def _split(self, content: str) -> Texts | None:
        if self._header_length and (closer := self._closers.whole.search(content)):
            return content[: closer.start()].lstrip()[self._header_length :].strip(), content[closer.end() :]
        split = split_reasoning(content, self._request)
        return (split.reasoning, split.rest) if split and split.is_closed else None

    def _before_answer(self, text: str) -> Texts:
        text = self._waiting + text
        self._waiting = text[-LONGEST_MARKER:]
        words = text.lstrip()
        if _may_begin(words, self._markup.leads):
            return _NOTHING
        if opening_of(words, self._request):
            return self._go(self._doubt, "")
        wrapper = self._markup.answer_openers.whole.match(words)
        return self._go(self._answer, without_blank_start(words[wrapper.end() :] if wrapper else text))

    def _answer(self, text: str) -> Texts:
        return "", text

    def _doubt(self, text: str) -> Texts:
        return _NOTHING


def _may_begin(text: str, markers: Markers) -> bool:
    found = markers.begun.match(text)
    return not text or (found is not None and len(text) - found.end() < _LOOKAHEAD)

"""The content or the reasoning, as events.

Whitespace that touches markup is layout: `Hi.\\n<tool_call>` has the content `Hi.`. So a channel holds whitespace back
until words or markup follow it.
"""

from unbraid.declaration.markers import WHITESPACE
from unbraid.events import Content, Event, Reasoning


class Channel:
    def __init__(self, event: type[Content] | type[Reasoning], events: list[Event], *, holds_trailing: bool) -> None:
        self.event = event
        self._events = events
        self.holds_trailing = holds_trailing
        """Markup may take the whitespace after words, and not only whitespace that stands alone."""
        self._gap: list[str] = []  # whitespace that is being held
        self._joiner = ""  # whitespace from before the last markup
        self._trims = False  # that markup takes the whitespace after it
        self.gap_length = 0
        self.has_sent = False
        self.is_blank = True
        """There has been only whitespace since the last markup."""
        self.has_markup = False

    def write(self, text: str) -> None:
        body = text
        trailing = ""
        if text[-1] in WHITESPACE and (self.holds_trailing or self.is_blank):
            words = text.rstrip(WHITESPACE)
            if not words:
                self._hold(text)
                return
            if self.holds_trailing:
                body = words
                trailing = text[len(words) :]
        if self._gap:
            body = self._take_gap() + body
        if self.is_blank:
            if self._trims:
                body = self._after_markup(body)
            self.is_blank = False
            self.has_sent = True
            self._joiner = ""
        self._events.append(self.event(body))
        if trailing:
            self._hold(trailing)

    def _after_markup(self, text: str) -> str:
        if self.has_sent:  # `One\n<call/>Two`: the words must not run together.
            return text if text[0] in WHITESPACE else self._joiner + text
        # `</think>\n\n    x = 1`: the first line keeps its indentation.
        words = text.lstrip(WHITESPACE)
        _, newline, indentation = text[: len(text) - len(words)].rpartition("\n")
        return indentation + words if newline else words

    def markup(self, *, trims: bool) -> None:
        """Note that markup stands here."""
        if self._gap:
            gap = self._take_gap()
            self._joiner = self._joiner or gap
        self.is_blank = self.has_markup = True
        self._trims = trims

    def follows_markup(self) -> bool:
        return self.is_blank and self.has_markup

    def gap(self) -> str:
        return "".join(self._gap)

    def finish(self) -> None:
        if self._gap and not self.follows_markup():
            self._events.append(self.event(self._take_gap()))

    def forget_prompt(self, *, in_text: bool) -> None:
        """What the prompt held was never sent, and an answer with no markup of its own stays as it is."""
        self._take_gap()
        self._joiner = ""
        self._trims = self._trims and not in_text and self.event is Reasoning
        self.has_sent = False
        self.is_blank = True
        self.has_markup = self._trims

    def _hold(self, whitespace: str) -> None:
        self._gap.append(whitespace)
        self.gap_length += len(whitespace)

    def _take_gap(self) -> str:
        gap = "".join(self._gap)
        self._gap.clear()
        self.gap_length = 0
        return gap

"""The content or the reasoning, as events."""

from unbraid.declaration.markers import WHITESPACE
from unbraid.events import Content, Event, Reasoning


class Channel:
    """It holds back whitespace for as long as markup could make it layout."""

    def __init__(self, event: type[Content] | type[Reasoning], events: list[Event], holds_trailing: bool) -> None:
        self.event = event
        self._events = events
        self.holds_trailing = holds_trailing
        self._gap: list[str] = []  # whitespace that is being held
        self._joiner = ""  # whitespace from before the last markup
        self._trims = False  # that markup takes the whitespace after it
        self.started = False
        """Some text has been sent."""
        self.blank = True
        """There has been only whitespace since the last markup."""
        self.touched = False
        """There has been markup."""

    def write(self, text: str) -> None:
        body = text
        trailing = ""
        if text[-1] in WHITESPACE and (self.holds_trailing or self.blank):
            words = text.rstrip(WHITESPACE)
            if not words:
                self._gap.append(text)
                return
            if self.holds_trailing:
                body = words
                trailing = text[len(words) :]
        if self._gap:
            body = "".join(self._gap) + body
            self._gap.clear()
        if self.blank:
            if self._trims:
                body = self._after_markup(body)
            self.blank = False
            self.started = True
            self._joiner = ""
        self._events.append(self.event(body))
        if trailing:
            self._gap.append(trailing)

    def _after_markup(self, text: str) -> str:
        if self.started:  # Words on either side of markup must not run together.
            return text if text[0] in WHITESPACE else self._joiner + text
        words = text.lstrip(WHITESPACE)
        _, newline, indentation = text[: len(text) - len(words)].rpartition("\n")
        return indentation + words if newline else words

    def markup(self, trims: bool) -> None:
        """Note that markup stands here."""
        if self._gap:
            self._joiner = self._joiner or "".join(self._gap)
            self._gap.clear()
        self.blank = self.touched = True
        self._trims = trims

    def gap(self, longest: int) -> str | None:
        """The whitespace that is being held, unless it is longer."""
        gap = "".join(self._gap[: longest + 1])
        return gap if len(gap) <= longest else None

    def resume(self, gap: str) -> None:
        """A fast path has sent text in the channel's stead, and holds this."""
        self._gap = [gap] if gap else []

    def finish(self) -> None:
        if self._gap and not (self.blank and self.touched):
            self._events.append(self.event("".join(self._gap)))
        self._gap.clear()

    def forget_prompt(self, in_text: bool) -> None:
        """What the prompt held was never sent, and an answer with no markup of its own stays as it is."""
        self._gap.clear()
        self._joiner = ""
        self._trims = self._trims and not in_text and self.event is Reasoning
        self.started = False
        self.blank = True
        self.touched = self._trims

"""The headers of a format of messages: where they begin and end, and what each means."""

import re

from unbraid.declaration import Format, Messages, spellings
from unbraid.engine.prose import STOP, TICKS
from unbraid.engine.stops import WHITESPACE, Stops, cores

START, MESSAGE_END, FIELD, BODY = "start", "message end", "field", "body"
RECIPIENT, WHOLE_HEADER, MAYBE_CALL = "recipient", "whole header", "maybe call"
REASONING, CONTENT, CALL, HIDDEN = "reasoning", "content", "call", "hidden"
_WORD = r"[^\s<]+"


class Routes:
    """What each header means, worked out from the headers that the format declares."""

    def __init__(self, format: Format, layout: Messages) -> None:
        self._recipient = re.compile(re.escape(layout.recipient) + f"({_WORD})" if layout.recipient else "(?!)")
        self._channel = re.compile(re.escape(layout.channel) + r"\s*(\w+)" if layout.channel else "(?!)")
        self._by_recipient: dict[str, str] = {}
        self._by_channel: dict[str, str] = {}
        self._by_body: dict[str, str] = {}
        self.prefix = ""
        """What stands before the name of an offered tool in a recipient."""
        fields = {layout.channel, layout.recipient}
        for kind in (REASONING, CONTENT, HIDDEN, CALL):
            for header in spellings(getattr(layout, kind)):
                body = next(marker for marker in spellings(layout.body) if header.endswith(marker))
                fields.update(re.findall("<[^<>]+>", header.removesuffix(body)))
                recipient, channel = self._fields(header)
                if "{name}" in recipient:
                    self.prefix = recipient.partition("{name}")[0]
                elif recipient:
                    self._by_recipient.setdefault(recipient, kind)
                elif channel:
                    self._by_channel.setdefault(channel, kind)
                else:
                    self._by_body.setdefault(body.strip(WHITESPACE), kind)
        self.start = layout.start
        self._role = re.split("[<>|]", layout.start)[-1].strip()
        self.name_leads = any(header.startswith("{name}") for header in spellings(layout.call))

        ends, starts, bodies = (MESSAGE_END, cores(layout.end)), (START, cores(layout.start)), cores(layout.body)
        header_begins, stop = ((BODY, bodies), (FIELD, cores(*sorted(fields)))), (STOP, cores(format.stop))
        self.between = Stops(starts, ends, *header_begins, stop)
        self.header_begins = Stops(*header_begins)
        self.header_end = Stops((BODY, bodies), ends, starts, stop)
        addressed = RECIPIENT, cores(layout.recipient)
        self.in_plain_text = Stops(ends, starts, addressed, *header_begins, stop, TICKS)
        # A header may come with no end before it. Watching for one that begins with a word would slow all prose.
        in_body = ends, starts, *([addressed] if layout.bare_headers else []), stop, TICKS
        calls = cores(layout.channel) or [body for body, kind in self._by_body.items() if kind is CALL]
        thoughts, answers = (
            [h for h in cores(kind) if not h[0].isalpha()] for kind in (layout.reasoning, layout.content)
        )
        self.in_unseen = Stops(*in_body)
        self.in_content = Stops(*in_body, (MAYBE_CALL, calls), (WHOLE_HEADER, answers))
        self.in_reasoning = Stops(*in_body, (MAYBE_CALL, calls), (WHOLE_HEADER, thoughts + answers))

    def _fields(self, header: str) -> tuple[str, str]:
        """The first recipient and the last channel: models double their headers."""
        recipient, channels = self._recipient.search(header), self._channel.findall(header)
        return recipient[1] if recipient else "", channels[-1] if channels else ""

    def route(self, header: str, body: str) -> tuple[str, str]:
        """The kind of message, and its recipient. The kind is empty if the header does not say."""
        recipient, channel = self._fields(header)
        if recipient and recipient != self._role:
            return self._by_recipient.get(recipient, CALL), recipient
        if channel:
            return next((kind for name, kind in self._by_channel.items() if channel.startswith(name)), ""), ""
        return self._by_body.get(body, CONTENT), ""

    def after_channel(self, header: str) -> str:
        """The text that a header with no body marker runs on into."""
        channel = self._channel.search(header)
        if channel is None:
            return header
        known = next((name for name in self._by_channel if channel[1].startswith(name)), "")
        return header[channel.start(1) + len(known) :]

"""The headers of a format of messages: where they begin and end, and what each means.

A header is known by its recipient, its channel or its last marker, in whatever order the model writes them:
` to=functions.f<|channel|>commentary` and `<|channel|>commentary to=functions.f` are one call.
"""

import re
from typing import Final, Literal

from unbraid.declaration import Format, Messages
from unbraid.declaration.markers import WHITESPACE, Marker, any_of, spellings, stripped_spellings
from unbraid.engine.markers import Entry, Mark, MarkerSet

STOP: Final = Mark("a stop token")
START: Final = Mark("a message's start")
MESSAGE_END: Final = Mark("a message's end")
FIELD: Final = Mark("a field of a header")
BODY: Final = Mark("the end of a header")
RECIPIENT: Final = Mark("a recipient, inside a message")
WHOLE_HEADER: Final = Mark("a declared header, inside a message")
MAYBE_CALL: Final = Mark("what may be a call's header, inside a message")

Kind = Literal["reasoning", "content", "call", "hidden", "unknown"]

_WORD: Final = r"[^\s<]+"
_WORD_IN_HEADER: Final = re.compile(r"<[^<>]*>|[^\s<]+|<")


class Headers:
    """What each header means, worked out from the headers that the format declares."""

    def __init__(self, format: Format, layout: Messages) -> None:
        self._recipient = re.compile(re.escape(layout.recipient) + f"({_WORD})" if layout.recipient else "(?!)")
        self._channel = re.compile(re.escape(layout.channel) + r"\s*(\w+)" if layout.channel else "(?!)")
        self._role = layout.role
        self._start_token = layout.start.strip().removesuffix(self._role).strip()
        self._fields = {layout.channel, layout.recipient}
        self._by_recipient: dict[str, Kind] = {}
        self._by_channel: dict[str, Kind] = {}
        self._by_body: dict[str, Kind] = {}
        self._declared_words = {self._role}
        self.start = layout.start
        self.preamble = layout.preamble.strip()
        self.prefix = ""
        """What stands before the name of an offered tool in a recipient."""
        self.name_leads = any(header.startswith("{name}") for header in spellings(layout.call))
        self._learn("reasoning", layout.reasoning, layout)
        self._learn("content", layout.content, layout)
        self._learn("hidden", layout.hidden, layout)
        self._learn("call", layout.call, layout)

        # `<|start|>final<|message|>`: the channel stands in the role's place.
        roles = [self._start_token + channel for channel in self._by_channel if self._role]
        if roles:
            channels = f"{re.escape(layout.channel)}|{re.escape(self._start_token)}(?={'|'.join(self._by_channel)})"
            self._channel = re.compile(rf"(?:{channels})\s*(\w+)")
        self._any_field = re.compile(any_of(stripped_spellings(*self._fields, layout.start)))
        for header in (*spellings(layout.reasoning), *spellings(layout.content), *spellings(layout.call)):
            self._declared_words.update(self._words(header))

        start = START, stripped_spellings(layout.start)
        end = MESSAGE_END, stripped_spellings(layout.end)
        body = BODY, stripped_spellings(layout.body)
        field = FIELD, stripped_spellings(*sorted(self._fields), *roles)
        recipient = RECIPIENT, stripped_spellings(layout.recipient)
        stop = STOP, stripped_spellings(format.stop)
        self.between = MarkerSet(start, end, body, field, stop)
        self.other_role = MarkerSet((START, [self._start_token]))
        self.message_end = MarkerSet(end)
        self.line_or_end = MarkerSet(end, (FIELD, "\n"))
        self.header_begins = MarkerSet(body, field)
        self.header_end = MarkerSet(body, end, start, stop)
        self.in_plain_text = MarkerSet(end, start, recipient, body, field, stop)

        # A header may come with no end before it. Watching for one that begins with a word would slow all prose.
        in_body: list[Entry] = [end, start, *([recipient] if layout.bare_headers else []), stop]
        calls = stripped_spellings(layout.channel) or [
            marker for marker, kind in self._by_body.items() if kind == "call"
        ]
        thoughts = [header for header in stripped_spellings(layout.reasoning) if not header[0].isalpha()]
        answers = [header for header in stripped_spellings(layout.content) if not header[0].isalpha()]
        self.in_unseen = MarkerSet(*in_body)
        self.in_content = MarkerSet(*in_body, (MAYBE_CALL, calls), (WHOLE_HEADER, answers))
        self.in_reasoning = MarkerSet(*in_body, (MAYBE_CALL, calls), (WHOLE_HEADER, thoughts + answers))

    def _learn(self, kind: Kind, headers: Marker, layout: Messages) -> None:
        for header in spellings(headers):
            body = next(marker for marker in spellings(layout.body) if header.endswith(marker))
            self._fields.update(re.findall("<[^<>]+>", header.removesuffix(body)))
            recipient, channel = self._recipient_and_channel(header)
            if "{name}" in recipient:
                self.prefix = recipient.partition("{name}")[0]
            elif recipient:
                self._by_recipient.setdefault(recipient, kind)
            elif channel:
                self._by_channel.setdefault(channel, kind)
            else:
                self._by_body.setdefault(body.strip(WHITESPACE), kind)

    def _recipient_and_channel(self, header: str) -> tuple[str, str]:
        """The first recipient and the last channel: models double their headers."""
        recipient = self._recipient.search(header)
        channels = self._channel.findall(header)
        return recipient[1] if recipient else "", channels[-1] if channels else ""

    def route(self, header: str, body: str) -> tuple[Kind, str]:
        """The kind of message, and its recipient."""
        recipient, channel = self._recipient_and_channel(header)
        if recipient and recipient != self._role:
            return self._by_recipient.get(recipient, "call"), recipient
        if channel:
            return self._by_channel.get(self._known_beginning(channel), "unknown"), ""
        return self._by_body.get(body, "content"), ""

    def has_unknown_words(self, header: str, kind: Kind, recipient: str) -> bool:
        if kind == "call" and recipient and not recipient.startswith(self.prefix):
            return False  # A built-in tool names the language of its body.
        unknown = [word for word in self._words(header) if word not in self._declared_words and word != recipient]
        return len(unknown) > (kind == "call" and self.name_leads)

    def repeats_channel(self, header: str) -> bool:
        return len(self._channel.findall(header)) > 1

    def _words(self, header: str) -> list[str]:
        return _WORD_IN_HEADER.findall(self._any_field.sub(" ", header))

    def after_channel(self, header: str) -> str:
        """The text that a header with no body marker runs on into."""
        channel = self._channel.search(header)
        if channel is None:
            return header
        return header[channel.start(1) + len(self._known_beginning(channel[1])) :]

    def _known_beginning(self, channel: str) -> str:
        return next((name for name in self._by_channel if channel.startswith(name)), "")

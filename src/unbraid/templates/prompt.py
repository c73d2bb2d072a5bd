"""Text stays text: what a message spells of a model's added tokens must reach the model as plain tokens.

A tokenizer reads `<|im_start|>` as a control token wherever it stands, and templates split or raise at such spellings.
So before rendering, a placeholder goes inside each spelling, and after rendering, the placeholders say where to cut
the prompt. Pieces that are tokenized apart cannot form the token.
"""

import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from unbraid.declaration import Format, Marker, written
from unbraid.declaration.markers import any_of, stripped_spellings, without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.templates.template import RunawayTemplateError

JsonObject = dict[str, Any]

_CONTROL_TOKEN = re.compile(r"<[|｜][^<>\n]{1,64}>|<[^<>\s]{1,64}[|｜]>")
_TAG = re.compile(rf"{_CONTROL_TOKEN.pattern}|<[^<>\s]{{1,64}}>|\[/?\w?[A-Z_]{{3,64}}\]|◁/?\w{{1,64}}▷|｜\w{{1,64}}｜")
# Vocabularies also add words and runs of whitespace, which stand for nothing but themselves.
_has_punctuation = re.compile(r"[^\w\s▁]").search
_has_escaped_tag = re.compile(r'\\(?:[u/]|"[|｜>])').search
_UP_TO_LAST_LETTER = re.compile(r".*[^\W_](?=.)", re.DOTALL)
_INVISIBLE = "\u2060\u2063\u2064\u2062\u2061\u200b"
_MOST_SPELLINGS = 250_000
_DIGITS = 7
_NO_SPELLING = " "
_MEDIA = ("image", "image_url", "video", "audio")


class Cut(Struct, frozen=True, array_like=True, gc=False):
    """A place in a prompt, inside a spelling that came from a message."""

    offset: int
    spelling: str
    is_likely: bool
    """It is known to be an added token, or very likely one. `<div>` only might be."""


class Prompt(Struct, frozen=True):
    """A prompt's text, and the places where it must be cut for text to stay text."""

    text: str
    cuts: tuple[Cut, ...] = ()

    def __add__(self, more: "Prompt | str") -> "Prompt":
        """A string is markup: the added tokens in it are real."""
        if isinstance(more, str):
            return Prompt(self.text + more, self.cuts)
        moved = (Cut(len(self.text) + cut.offset, cut.spelling, cut.is_likely) for cut in more.cuts)
        return Prompt(self.text + more.text, (*self.cuts, *moved))

    @property
    def spelled(self) -> frozenset[str]:
        """What messages and tools spell that may be an added token."""
        return frozenset(cut.spelling for cut in self.cuts)

    def pieces(self, tokens: Collection[str] | None = None) -> list[str]:
        """The text, cut inside each spelling of these tokens, or of all. The pieces are to be tokenized apart."""
        offsets = sorted({cut.offset for cut in self.cuts if tokens is None or cut.spelling in tokens})
        return [self.text[start:end] for start, end in pairwise([0, *offsets, len(self.text)])]

    def broken(self) -> tuple[str, str]:
        """For a server that takes only text: the text with its likely tokens broken, and the character that does it.

        That character is invisible, and is not otherwise in the text. It is empty if nothing had to be broken.
        """
        pieces = self.pieces({cut.spelling for cut in self.cuts if cut.is_likely})
        if len(pieces) == 1:
            return self.text, ""
        invisible = next((each for each in _INVISIBLE if each not in self.text), _INVISIBLE[0])
        return invisible.join(pieces), invisible

    @property
    def unmistakable(self) -> str:
        """The text for a parser or a grammar to look at: every marker that is whole in it is real."""
        return _INVISIBLE[0].join(self.pieces())


class Spellings:
    """What must not be taken for a token, in the prompts of one model.

    `markup` is other text whose tags count, such as the template's source. Without `added_tokens` the vocabulary is
    unknown, and whatever is shaped like a tag might be in it.
    """

    def __init__(self, format: Format, markup: str, added_tokens: Collection[str] = ()) -> None:
        self.format = format
        self._added = frozenset(token for token in added_tokens if len(token) > 1 and _has_punctuation(token))
        turn_markers = stripped_spellings(format.stop, format.turn)
        all_markup = without_suffix("\n".join([markup, *markup_of(format), *turn_markers]))
        # MiniMax opens a turn with `]~b]ai`, whose token has the shape of no tag.
        untagged = (re.sub(r"\w+$", "", marker) for marker in turn_markers if not _TAG.search(marker))
        self._markup = frozenset([*_tags_in(all_markup), *(each for each in untagged if re.search(r"[<\[\]]", each))])
        odd = sorted((each for each in self._added | self._markup if not _TAG.fullmatch(each)), key=len)
        self.search = re.compile("|".join([*map(re.escape, odd), _TAG.pattern])).search
        """Finds the next text that may be a spelling."""
        ends_turn = re.compile(any_of(turn_markers)).search
        # Some formats end their reasoning by ending the turn and opening another, which no message may do.
        self.reasoning = [tags for tags in format.reasoning if not ends_turn(written(tags.close))]
        self._reasoning = [
            (re.compile(rf"\s*(?:{_pattern_of(tags.open)})"), re.compile(_pattern_of(tags.close)))
            for tags in self.reasoning
        ]
        self.teachable = self._teachable(turn_markers)

    def _teachable(self, turn_markers: tuple[str, ...]) -> frozenset[str]:
        """The markers of calls and of reasoning, less those that also make up turns."""
        format = self.format
        taught = "\n".join(markup_of(Format(name="calls", calls=format.calls, messages=format.messages)))
        pairs = [*self.reasoning, *filter(None, [format.section])]
        taught += "\n".join(marker for tags in pairs for marker in stripped_spellings(tags.open, tags.close))
        of_turns = "\n".join([*turn_markers, repr(format.messages)])
        is_tag_of_calls = re.compile(any_of(_tags_in(taught))).fullmatch
        known = self._added | self._markup
        return frozenset(each for each in known if (each in taught or is_tag_of_calls(each)) and each not in of_turns)

    def found_in(self, text: str) -> Iterator[re.Match[str]]:
        """They may overlap, as `｜DSML｜` does with `<｜DSML｜invoke>`."""
        position = 0
        while found := self.search(text, position):
            if not self._added or found[0] in self._added or found[0] in self._markup:
                yield found
            position = found.start() + 1

    def split_reply(self, text: str) -> tuple[str, str, str, str]:
        """An assistant's text as opener, reasoning, closer and answer. Any that it lacks is empty."""
        for opener, closer in self._reasoning:
            if opened := opener.match(text):
                if closed := closer.search(text, opened.end()):
                    return opened[0], text[opened.end() : closed.start()], closed[0], text[closed.end() :]
                return opened[0], text[opened.end() :], "", ""
        return "", "", "", text

    def is_likely(self, spelling: str) -> bool | None:
        """As for a `Cut`. `None` for a marker that is no token, and that only the template's logic must not see."""
        if self._added:
            return True if spelling in self._added else None
        return spelling in self._markup or bool(_CONTROL_TOKEN.fullmatch(spelling))


class Placeholders:
    """Those of one rendering. They are digits, which no filter of a template changes or escapes."""

    def __init__(self, spellings: Spellings) -> None:
        self._spellings = spellings
        # Its first digit occurs nowhere else in it, so it cannot overlap with digits before it.
        self._prefix = "9" + f"{secrets.randbits(45):015o}"
        self._places: dict[str, list[tuple[int, str]]] = {}
        self._meanings: dict[str, tuple[str, bool] | None] = {}
        """By a placeholder's last digits: the spelling of its cut and whether that is likely, or `None` for no cut."""
        self._moved: dict[str, tuple[str, str]] = {}
        self._count = 0

    @property
    def are_used(self) -> bool:
        return bool(self._meanings)

    def _new(self, meaning: tuple[str, bool] | None) -> str:
        digits = f"{len(self._meanings):0{_DIGITS}}"
        self._meanings[digits] = meaning
        return self._prefix + digits

    def cut(self) -> str:
        """A placeholder for a cut that is in no spelling."""
        return self._new((_NO_SPELLING, False))

    def _places_in(self, spelling: str) -> list[tuple[int, str]]:
        """Its placeholders, each with its offset. They are kept, since a page of HTML has few tags, many times."""
        is_likely = self._spellings.is_likely(spelling)
        # `<|im_start` and `|>`: pre-tokenizers split there anyway, so the pieces get their usual tokens.
        letters = _UP_TO_LAST_LETTER.match(spelling)
        places = [(letters.end() if letters else 1, self._new(None if is_likely is None else (spelling, is_likely)))]
        if is_likely is not False:
            places.insert(0, (1, self._new(None)))  # Muse's template rewrites every `<|`.
        self._places[spelling] = places
        return places

    def text(self, text: str, real: Collection[str] = ()) -> str:
        """With a placeholder inside each spelling, except those that are `real`."""
        if not self._spellings.search(text):
            return text
        places = []
        for found in self._spellings.found_in(text):
            if (spelling := found[0]) not in real:
                for offset, placeholder in self._places.get(spelling) or self._places_in(spelling):
                    places.append((found.start() + offset, placeholder))
                self._count += 1
                if self._count > _MOST_SPELLINGS:
                    raise RunawayTemplateError(f"the conversation holds more than {_MOST_SPELLINGS:,} tags")
        if not places:
            return text
        places.sort()
        ends = [offset for offset, _ in places[1:]] + [len(text)]
        rest = (placeholder + text[start:end] for (start, placeholder), end in zip(places, ends, strict=True))
        return text[: places[0][0]] + "".join(rest)

    def value(self, value: Any, real: Collection[str] = ()) -> Any:
        """Every string in a JSON value, keys included."""
        if isinstance(value, str):
            return self.text(value, real)
        if isinstance(value, (list, tuple)):
            return [self.value(each, real) for each in value]
        if isinstance(value, (dict, Mapping)):  # `dict` is the quicker test.
            return {self.value(key, real): self.value(each, real) for key, each in value.items()}
        return value

    def tools(self, tools: list[Any] | None) -> Any:
        """Definitions hold thousands of short strings and seldom a tag, so one search of each whole comes first."""
        return tools and [self.value(tool) if self._may_hold_spelling(tool) else tool for tool in tools]

    def _may_hold_spelling(self, value: Any) -> bool:
        try:
            return bool(self._spellings.search(msgspec.json.encode(value).decode()))
        except (TypeError, ValueError):  # What is not plain JSON is walked.
            return True

    def variables(self, variables: Mapping[str, Any]) -> JsonObject:
        """A template's variables are instructions, except that `documents` are data, and `bos_token` is a token."""
        return {
            name: value
            if name.endswith(("_token", "chat_template"))
            else self.value(value, () if name == "documents" else self._spellings.teachable)
            for name, value in variables.items()
        }

    def message(self, message: Mapping[str, Any]) -> JsonObject:
        hidden = {}
        for name, value in message.items():
            if name == "content":
                hidden[name] = self._content(value, self._way_to_hide(message.get("role")))
            elif name == "tool_calls" and isinstance(value, (list, tuple)):
                hidden[name] = [self._call(call) for call in value]
            else:
                hidden[name] = self.value(value)
        return hidden

    def _way_to_hide(self, role: Any) -> Callable[[str], str]:
        if role in ("system", "developer"):
            return lambda text: self.text(text, self._spellings.teachable)
        return self.reply if role == "assistant" else self.text

    def reply(self, text: str) -> str:
        """An assistant's text may begin with its reasoning in tags."""
        opener, reasoning, closer, answer = self._spellings.split_reply(text)
        return opener + self.text(reasoning) + closer + self.text(answer) if closer else self.text(text)

    def _content(self, content: Any, hide: Callable[[str], str]) -> Any:
        if isinstance(content, str):
            return hide(content)
        if not isinstance(content, (list, tuple)):
            return self.value(content)
        parts: list[Any] = []
        for part in self._joined_where_spelling(content):
            if (text := _text_of(part)) is not None:
                parts.append({**part, "text": hide(text)})
                hide = self.text if hide == self.reply else hide  # Only the first begins the reply.
            elif isinstance(part, Mapping) and part.get("type") in _MEDIA:
                parts.append(part)  # Its path or address is for the processor, not for the model.
            else:
                parts.append(self.value(part))
        return parts

    def _joined_where_spelling(self, parts: Iterable[Any]) -> list[Any]:
        """Templates write text parts with nothing between them, so `<|im_` and `end|>` would spell a token."""
        joined: list[Any] = []
        for part in parts:
            before, after = (_text_of(joined[-1]) if joined else None), _text_of(part)
            if before is not None and after is not None and self._may_spell(before.rstrip()[-80:], after.lstrip()):
                joined[-1] = {**joined[-1], "text": before + after}
            else:
                joined.append(part)
        return joined

    def _may_spell(self, before: str, after: str) -> bool:
        if re.search(r"<[^<>\s]*$", before) and ">" not in after:  # It may take a third part to finish.
            return True
        return any(each.start() < len(before) < each.end() for each in self._spellings.found_in(before + after[:80]))

    def _call(self, call: Any) -> Any:
        function = call.get("function") if isinstance(call, Mapping) else None
        arguments = function.get("arguments") if isinstance(function, Mapping) else None
        if isinstance(function, Mapping) and isinstance(arguments, str) and _has_escaped_tag(arguments):
            # `\u003c|im_end|>` spells the token only once it is decoded.
            with suppress(ValueError):  # Whoever needs the arguments reports it.
                decoded = json.loads(arguments, strict=False)
                if (hidden := self.value(decoded)) != decoded:
                    call = self.value({**call, "function": {**function, "arguments": None}})
                    call["function"]["arguments"] = json.dumps(hidden, ensure_ascii=False)
                    return call
        return self.value(call)

    def with_text_before_calls(self, message: JsonObject, opener: str, gap: str) -> JsonObject:
        """Takes a message's text from the template, and puts it before the `opener` of the first call afterwards.

        `gap` parts the two, unless the text ends with whitespace of its own.
        """
        if not (message.get("tool_calls") and isinstance(message.get("content"), str) and message["content"].strip()):
            return message
        placeholder = self._new(None)
        text = message["content"]
        self._moved[placeholder] = text if text[-1].isspace() else text + gap, opener
        first, *others = message["tool_calls"]
        first = {**first, "function": {**first["function"], "name": placeholder + first["function"]["name"]}}
        return {**message, "content": "", "tool_calls": [first, *others]}

    def resolve(self, rendered: str) -> Prompt:
        """What was rendered, with cuts in place of the placeholders."""
        if not self.are_used:
            return Prompt(rendered)
        first, *rest = self._with_text_moved(rendered).split(self._prefix)
        texts, cuts, offset = [first], [], len(first)
        for piece in rest:
            if meaning := self._meanings[piece[:_DIGITS]]:
                cuts.append(Cut(offset, *meaning))
            texts.append(piece[_DIGITS:])
            offset += len(piece) - _DIGITS
        return Prompt("".join(texts), tuple(cuts))

    def _with_text_moved(self, rendered: str) -> str:
        pieces: list[str] = []
        done = 0
        for placeholder, (text, opener) in self._moved.items():
            name = rendered.index(placeholder, done)
            # A call that the template writes with no opener leaves its text no place.
            if (start := rendered.rfind(opener, done, name)) >= 0:
                pieces += rendered[done:start], text, rendered[start:name]
                done = name
        return "".join(pieces) + rendered[done:]

    @contextmanager
    def kept_out_of_errors(self) -> Iterator[None]:
        """A template may quote a message when it refuses it."""
        try:
            yield
        except ValueError as error:
            error.args = (re.sub(rf"{self._prefix}\d{{{_DIGITS}}}", "", str(error)),)
            raise


def _pattern_of(marker: Marker) -> str:
    return any_of(stripped_spellings(marker))


def _tags_in(text: str) -> Iterator[str]:
    return (found[1] for found in re.finditer(f"(?=({_TAG.pattern}))", text))


def _text_of(part: Any) -> str | None:
    is_text = isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)
    return part["text"] if is_text else None

"""The markup of all formats at once, taken from their declarations, and the ways in which hosts damage it."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from unbraid.declaration import Format, JsonCall, Messages, NamedCall, Nested, Section, Tagged, Tags
from unbraid.declaration.markers import Marker, pattern_steps, spellings, stripped_spellings, without_suffix, written
from unbraid.declaration.properties import has_bare_calls, markup_of
from unbraid.formats.registry import get_format, list_formats

SPECIAL_TOKEN = re.compile(r"<\|[^<>|\s]{1,40}\|>|<｜[^<>｜\s]{1,40}｜>|\[/?[A-Z_]{4,20}\]")
"""What a detokenizer may strip. No tokenizer is at hand, so this goes by looks."""

LONGEST_MARKER = 160

_COMMON = (
    *("hermes", "qwen3_coder", "glm47", "openai", "deepseek_v32", "deepseek_v31", "kimi_k2", "mistral"),
    *("llama3_json", "pythonic", "gemma4", "minimax_m2", "phi4_mini_json"),
)
"""These win ties, in this order."""

HOSTS_REASONING = tuple(Tags(f"<{tag}>", f"</{tag}>") for tag in ("thought", "thinking", "reasoning"))
"""What hosts write in place of a model's own tokens."""

_TAG = re.compile(r"[<\[\]◁].*[^\W\d_]{2}|</\w").match
_PLAIN_ELEMENT = re.compile(r"</?[a-z]+>").fullmatch
_HEADER_WORDS = re.compile(r"\s*(?:[a-z]* ?to=[\w.-]+ ?|[\w.-]*)")
_WORDS_FOLLOW = re.compile(r",? [a-z]+ ").match
_NAMESPACE_TOKEN = re.compile(r"[｜|]{1,2}[A-Z]+[｜|]{1,2}")


class Markers:
    """A set of spellings, searched as one trie."""

    def __init__(self, *markers: Marker) -> None:
        self.spellings = stripped_spellings(*markers)

    @functools.cached_property
    def whole(self) -> re.Pattern[str]:
        return re.compile(self._pattern(""))

    @functools.cached_property
    def begun(self) -> re.Pattern[str]:
        """Also matches a marker's beginning at the end of the text."""
        return re.compile(self._pattern(r"|\Z"))

    def ending(self, text: str, *, may_be_cut: bool = False) -> re.Match[str] | None:
        """The marker in which a text ends."""
        found = (self.begun if may_be_cut else self.whole).finditer(text, max(len(text) - LONGEST_MARKER, 0))
        return next((each for each in found if each.end() == len(text)), None)

    def _pattern(self, or_cut: str) -> str:
        trie: dict[str, Any] = {}
        for spelling in self.spellings:
            node = trie
            for step in (*pattern_steps(spelling), ""):
                node = node.setdefault(step, {})

        def branches(node: dict[str, Any]) -> str:
            return "|".join(step + after(node[step]) if step else "" for step in sorted(node, reverse=True))

        def after(node: dict[str, Any]) -> str:
            return branches(node) if len(node) == 1 and not or_cut else f"(?:{branches(node)}{or_cut})"

        return branches(trie) or "(?!)"


class Dialect:
    """A format, or what a host makes of one."""

    def __init__(self, format: Format, *, is_damaged: bool = False) -> None:
        self.format = format
        self.is_damaged = is_damaged
        self.has_bare_calls = has_bare_calls(format)
        self.openers = stripped_spellings(*_call_openers(format))
        answer = (format.answer.open, format.answer.close) if format.answer else ("", "")
        self.own_markup = Markers(self.openers, _call_tags(format), answer[0])
        """What shows that it is worth reading a text so."""
        self.markers = Markers(self.own_markup.spellings, format.stop, answer[1])
        """What may stand around its calls."""
        self.tags = Markers(self.openers, *filter(_TAG, stripped_spellings(*_all_markers(format))))
        """All its markers that are no everyday text."""


class Thought(NamedTuple):
    """A way of marking reasoning."""

    openers: Markers
    closers: Markers
    needs_closer: bool = False
    """The opener is a plain word, which proves nothing alone."""


class Markup:
    """All known markup. The hint comes first, and only its markers count where they are everyday words or elements."""

    def __init__(self, hint: Format | None) -> None:
        self.hint = hint
        named = map(get_format, dict.fromkeys([*_COMMON, *list_formats()]))
        self.formats = list(dict.fromkeys([hint, *named] if hint else named))
        self.dialects = [Dialect(format) for format in self.formats]
        self.dialects += [Dialect(each, is_damaged=True) for format in self.formats for each in _damaged(format)]
        self.routes = [format.messages for format in self.formats if format.messages]

        self.call_openers = Markers(*(dialect.openers for dialect in self.dialects))
        self.call_markup = Markers(self.call_openers.spellings, *(_call_tags(each.format) for each in self.dialects))
        telling = (self._telling(dialect.format, dialect.openers) for dialect in self.dialects)
        self.call_beginnings = Markers(*telling, *map(_key_openers, self.formats))
        """Those that show a call by themselves, as `>>>` and `<tools>` do not."""
        self.stops = Markers(*(format.stop for format in self.formats), *(route.end for route in self.routes))
        self.tags = Markers(*(dialect.tags.spellings for dialect in self.dialects))

        answers = [(format, format.answer) for format in self.formats if format.answer]
        answers = [(format, answer) for format, answer in answers if format == hint or written(answer.open)]
        headers = [route.start + header for route in self.routes for header in spellings(route.content)]
        self.answer_openers = Markers(
            *(self._telling(format, answer.open) for format, answer in answers),
            *(route.content for route in self.routes),
            *headers,
        )
        self.answer_closers = Markers(*(self._telling(format, answer.close) for format, answer in answers))
        self.thoughts = list(self._thoughts())
        wrappers = {*self.answer_openers.spellings, *self.answer_closers.spellings}
        pairs = ((format, tags) for format in self.formats for tags in format.reasoning)
        declared = (self._tags_of(format, tags.close) for format, tags in pairs if self._tags_of(format, tags.open))
        self.lone_closers = Markers(
            *(closer for closers in declared for closer in closers if closer not in wrappers),
            *(spellings(route.end)[0] + route.start + spellings(route.content)[0] for route in self.routes),
            *(thought.closers.spellings for thought in self.thoughts if thought.needs_closer),
        )
        """Those that show, with no opener, that the prompt opened the reasoning."""
        finals = (spellings(route.content)[0] for route in self.routes if route.channel)
        self.final_headers = Markers(*(spelling for final in finals for spelling in (final, words_of(final))))
        """A closer that ends in one of these says that the rest is the answer, whatever it looks like."""
        self.reasoning_openers = Markers(*(thought.openers.spellings for thought in self.thoughts))
        self.headers = [
            Thought(
                Markers(route.reasoning, route.start + spellings(route.reasoning)[0]),
                Markers(*(end + route.start for end in spellings(route.end))),
            )
            for route in self.routes
        ]
        """Reasoning in the formats of messages, which a stream can send on before the whole reply is read."""
        openers = (thought.openers.spellings for thought in (*self.thoughts, *self.headers))
        self.leads = Markers(*openers, self.answer_openers.spellings, self.lone_closers.spellings)
        """What may be left over at the start of an answer."""
        closers = (_call_tags(dialect.format) for dialect in self.dialects)
        self.endings = Markers(
            self.call_beginnings.spellings, *closers, self.stops.spellings, self.answer_closers.spellings
        )
        """What may be left over at the end of an answer."""

    def begins_with_header(self, text: str, route: Messages | None = None) -> bool:
        """As an output made of messages does, perhaps after a recipient: ` to=f<|message|>`."""
        lead = _HEADER_WORDS.match(text)
        token = lead and _header_tokens(*([route] if route else self.routes)).whole.match(text, lead.end())
        return bool(token and not _WORDS_FOLLOW(text, token.end()))

    def _tags_of(self, format: Format, marker: Marker) -> tuple[str, ...]:
        """Any answer may begin `Here is my thought process:`."""
        return tuple(each for each in stripped_spellings(marker) if format == self.hint or _TAG(each))

    def _telling(self, format: Format, marker: Marker) -> tuple[str, ...]:
        """Many prompts ask for an `<answer>`, and their programs look for it."""
        return tuple(each for each in self._tags_of(format, marker) if format == self.hint or not _PLAIN_ELEMENT(each))

    def _thoughts(self) -> Iterator[Thought]:
        closers: dict[str, tuple[str, ...]] = {}
        pairs = [(self._tags_of(format, tags.open), tags) for format in self.formats for tags in format.reasoning]
        for openers, tags in (*pairs, *((stripped_spellings(tags.open), tags) for tags in HOSTS_REASONING)):
            for opener in openers:
                closers[opener] = closers.get(opener, ()) + stripped_spellings(tags.close)
        for opener in sorted(closers, key=len, reverse=True):
            yield Thought(Markers(opener), Markers(closers[opener]))
        for route in dict.fromkeys(replace(route, call=route.reasoning) for route in self.routes if route.channel):
            # Harmony without its tokens: `analysisEasy sum.assistantfinalFour.`
            start, opener = words_of(route.start), words_of(spellings(route.reasoning)[0])
            after = [start + words_of(header) for header in spellings(route.content)]
            after += [f"{start}{channel} {route.recipient}" for channel in ("", opener) if route.recipient]
            yield Thought(Markers(opener, start + opener), Markers(*after), needs_closer=True)


@functools.lru_cache(maxsize=16)
def markup_for(hint: Format | None) -> Markup:
    return Markup(hint)


def known_markup(hint: str | Format | None) -> Markup:
    return markup_for(None if hint is None else get_format(hint))


def words_of(marker: str) -> str:
    """What is left of a marker when special tokens are stripped."""
    return SPECIAL_TOKEN.sub("", without_suffix(marker)).strip()


@functools.lru_cache(maxsize=64)
def _header_tokens(*routes: Messages) -> Markers:
    return Markers(*(token for route in routes for token in (route.start, route.channel, route.body)))


def _all_markers(format: Format) -> list[str]:
    return [*(marker for marker in markup_of(format) if "{name}" not in marker), *format.stop]


def _call_openers(format: Format) -> Iterator[Marker]:
    yield from (getattr(call, "open", "") for call in format.calls)
    if format.section:
        yield format.section.open
    if format.messages:
        yield from (format.messages.start, format.messages.channel, format.messages.body)


def _call_tags(format: Format) -> tuple[str, ...]:
    markers: list[Marker] = [format.section.close if format.section else ""]
    for call in format.calls:
        markers += [getattr(call, "close", ""), getattr(call, "name_end", "")]
        if isinstance(arguments := getattr(call, "arguments", None), Tagged):
            markers += [arguments.key_open, arguments.value_close]
    return tuple(filter(_TAG, stripped_spellings(*markers)))


def _key_openers(format: Format) -> tuple[str, ...]:
    syntaxes = (getattr(call, "arguments", None) for call in format.calls)
    return stripped_spellings(*(syntax.key_open for syntax in syntaxes if isinstance(syntax, Tagged)))


def _damaged(format: Format) -> Iterable[Format]:
    """The forms of a format that still have tags enough to be read by its declaration."""
    call = format.calls[0]
    if isinstance(call, JsonCall) and call.id_key and not words_of(spellings(call.open)[0]):
        # Cohere's keys are its own, so they still show a call where its tokens are gone.
        yield replace(format, calls=(replace(call, open="", close=""),), answer=None)
    if isinstance(call, JsonCall) and not call.close and re.fullmatch(r"<\w+>", opener := written(call.open).strip()):
        # Qwen2.5-Coder takes up Granite's `<function_call>`, and closes it.
        yield replace(format, calls=(replace(call, close=opener.replace("<", "</")),))
    if not isinstance(call, NamedCall):
        return
    if _NAMESPACE_TOKEN.search(spellings(call.open)[0]):  # `<｜DSML｜invoke name="f">`
        yield _respelled(format, lambda marker: _NAMESPACE_TOKEN.sub("", marker))
        yield _respelled(format, lambda marker: marker.replace("｜", "‖"))
        yield _respelled(format, lambda marker: marker.replace("｜", " | "))
    elif "｜" in (opener := written(call.open)):
        yield _respelled(format, lambda marker: marker.replace("｜", "|"))
        if "▁" in opener:
            yield _respelled(format, lambda marker: marker.replace("｜", "|").replace("▁", "_"))
    if isinstance(call.arguments, Nested) and (prefix := call.arguments.prefix):
        yield _respelled(format, lambda marker: marker.replace(prefix, ""))
    if format.section and format.section.optional and spellings(call.open)[0].startswith("<invoke "):
        # Models of every family fall back on this wrapper.
        yield replace(format, section=Section("<function_calls>\n", "\n</function_calls>"))


def _respelled(format: Format, respell: Callable[[str], str]) -> Format:
    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(child) for key, child in value.items()}
        if isinstance(value, (list, tuple)):
            return [walk(child) for child in value]
        return respell(value) if isinstance(value, str) else value

    fields = msgspec.to_builtins(format)
    return msgspec.convert(fields | {key: walk(fields.get(key)) for key in ("calls", "section")}, Format)

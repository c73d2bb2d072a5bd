"""Which format a text is in. Each format whose markers occur reads it, and the reading that explains most wins."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from unbraid.declaration import Format
from unbraid.declaration.markers import written
from unbraid.formats.registry import get_format
from unbraid.mending.arguments import fits
from unbraid.mending.markup import Dialect, Markers, known_markup
from unbraid.mending.quoting import Quoting, placed
from unbraid.mending.request import Request
from unbraid.message import Message, ToolCall
from unbraid.reading import Reading, read

BEGINS_BARE_CALL = re.compile(r"\s*(?:```\w*\s*)?(?:\[\s*)?(?:\{|(?<=[\[\s])[\w.-]+\()").match

_FEWEST_READINGS = 3
_WORDS_AND_LISTS = re.compile(r"[^\W\d]+|\[\s*\{").findall
_MOST_OPENERS_READ = 4096
_PROSE_GOES_ON = re.compile(r"""[ \t]+[^\W_]+\b(?![<{(\[:])|[.,;:!?)'’"”*]|[ \t]*(?:\n\n|\Z)""").match


class Candidate(NamedTuple):
    dialect: Dialect
    reading: Reading
    prompt: str = ""

    @property
    def calls(self) -> list[tuple[str, str]]:
        return [(call.name, call.arguments) for call in self.reading.message.tool_calls]

    def ends_in_name(self, text: str) -> bool:
        """Whether its last call has no closer, and no sign of arguments: `<function=status>` may only be named."""
        last = next((span for span in reversed(self.reading.spans) if span.kind == "call"), None)
        if last is None or self.calls[-1][1] != "{}" or re.search(r"[{(]", text[last.start : last.end]):
            return False
        return any(problem.code == "missing_closer" for problem in last.problems)


class Guess(NamedTuple):
    """What to give the parser for a text."""

    format: Format
    prompt: str = ""
    """Opens the reasoning, where the text has only its closer."""
    rivals: tuple[str, ...] = ()
    """Formats that fit as well, but give other arguments."""


def is_mention(marker: re.Match[str], quoting: Quoting) -> bool:
    """As in `between <tool_call> and </tool_call>.`"""
    return quoting.only_shows and bool(_PROSE_GOES_ON(marker.string, marker.end()))


def used_markers(text: str, markers: Markers) -> Iterator[re.Match[str]]:
    """Those that are neither quoted nor named in passing."""
    for found, quoting in placed(markers.whole, text):
        if not quoting.is_quoted and not is_mention(found, quoting):
            yield found


def worth_reading(dialects: Iterable[Dialect], text: str, request: Request) -> Iterator[Dialect]:
    """A dozen formats share `<tool_call>`. Where a model has written it in a loop, only the commonest read the text."""
    openers = sum(1 for _ in request.markup.call_openers.whole.finditer(text))
    return islice(dialects, max(_FEWEST_READINGS, _MOST_OPENERS_READ // (openers + 1)))


def has_spelling_of(format: Format, text: str) -> bool:
    """Whether a text has all that the format writes around a call. A format also reads its relatives' spellings."""
    spelled = format.render(Message(tool_calls=[ToolCall("", "NAME", "{}")]))
    text = "".join(text.split())
    return all("".join(part.split()) in text for part in _WORDS_AND_LISTS(spelled.replace("NAME", " ")))


def best_of(candidates: list[Candidate], text: str, request: Request) -> list[Candidate]:
    """The readings that explain most, in the order in which they came. If the hint's is one, it is the only one."""
    leftovers: dict[str, int] = {}
    fitting: dict[tuple[str, str], bool] = {}

    def badness(candidate: Candidate) -> tuple[int, ...]:
        message = candidate.reading.message
        if message.content not in leftovers:
            leftovers[message.content] = sum(1 for _ in used_markers(message.content, request.markup.tags))
        for name, arguments in set(candidate.calls) - fitting.keys():
            is_offered = request.tools is None or name in request.definitions
            fitting[name, arguments] = is_offered and fits(arguments, request.schema(name))
        fit = sum(fitting[call] for call in candidate.calls)
        return leftovers[message.content], -fit, len(message.content.strip()), len(message.problems)

    ranks = [badness(candidate) for candidate in candidates]
    tied = [candidate for candidate, rank in zip(candidates, ranks, strict=True) if rank == min(ranks)]
    return tied[:1] if tied[0].dialect.format == request.markup.hint else tied


def guess(
    text: str,
    *,
    tools: Iterable[Any] | None = None,
    finish_reason: str = "stop",
    format: str | Format | None = None,
) -> Guess | None:
    """The format of a model's raw output, or `None` if it holds no markup. `format` is a hint, which wins ties."""
    return _guess(text, Request(tools, format=format), finish_reason)


def foreign_format(text: str, own: str | Format, *, tools: Iterable[Any] | None = None) -> Format | None:
    """The other format whose calls or reasoning stand, unquoted, in an answer that the format `own` left."""
    markup = known_markup(own)
    if not markup.tags.whole.search(text) and not BEGINS_BARE_CALL(text):
        return None
    request = Request(tools, format=own)
    found = _guess(text, request, "stop")
    if found is None or found.format == get_format(own):
        return None
    reading = read(text, found.format, tools=request.tools, prompt=found.prompt)
    if reading.message.tool_calls:
        has_markers = next(used_markers(text, markup.call_openers), None)
        return found.format if has_markers or (request.tools and BEGINS_BARE_CALL(text)) else None
    is_opened = found.prompt or reading.spans[0].kind != "content"
    return found.format if reading.message.reasoning and is_opened else None


def _guess(text: str, request: Request, finish_reason: str) -> Guess | None:
    used = "\0".join({marker[0] for marker in used_markers(text, request.markup.tags)})
    has_brackets = "{" in text or "[" in text
    possible = (
        dialect
        for dialect in request.markup.dialects
        if not dialect.is_damaged
        if (has_brackets and dialect.has_bare_calls) or (used and dialect.tags.whole.search(used))
    )
    candidates = []
    for dialect in worth_reading(possible, text, request):
        prompt = _prompt_for(text, dialect.format)
        reading = read(text, dialect.format, tools=request.tools, prompt=prompt, finish_reason=finish_reason)
        candidate = Candidate(dialect, reading, prompt)
        is_only_named = len(candidate.calls) == 1 and candidate.ends_in_name(text)
        if (reading.message.content != text or reading.message.problems) and not is_only_named:
            candidates.append(candidate)
    if not candidates:
        return None
    tied = best_of(candidates, text, request)
    # DeepSeek V3.2's format reads V4's `tool_calls` too, but an engine's parser for it may not.
    twins = (each for each in tied if each.calls and each.calls == tied[0].calls)
    best = next((each for each in twins if has_spelling_of(each.dialect.format, text)), tied[0])
    return Guess(
        best.dialect.format, best.prompt, tuple(each.dialect.format.name for each in tied if each.calls != best.calls)
    )


def _prompt_for(text: str, format: Format) -> str:
    """A closer with no opener before it shows that the prompt opened the reasoning."""
    if not format.reasoning:
        return ""
    markers = Markers(*(marker for tags in format.reasoning for marker in (tags.open, tags.close)))
    first = next(used_markers(text, markers), None)
    for tags in format.reasoning:
        if first and Markers(written(tags.close)).whole.fullmatch(first[0]):
            inside_call = read(text[: first.start()], format, finish_reason="length").left_open == "call"
            return "" if inside_call else written(tags.open)
    return ""

"""Where the model's turns stand among the ids of a whole conversation: for loss masks, and for reading rollouts.

Comparing the prompts of a conversation's beginnings does not tell, because templates write a turn differently once
another follows it. So the conversation is rendered again with a landmark in each message that is not the model's.
"""

import functools
import itertools
import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from unbraid.declaration import Format
from unbraid.declaration.markers import any_of, stripped_spellings
from unbraid.detection.markers import shared_start
from unbraid.templates.history import THINKING_SWITCHES
from unbraid.templates.template import TemplateError
from unbraid.templates.turns import Turn, is_instruction
from unbraid.tokens.decoder import Decoder
from unbraid.tokens.masking import Mask, Spellings
from unbraid.tokens.prompts import Prompts, checked, definitions, has_parts
from unbraid.tokens.vocabulary import Vocabulary

_QUESTION = {"role": "user", "content": "Why?"}
_THINKING_MODES: tuple[Turn, ...] = (
    {},
    dict.fromkeys(THINKING_SWITCHES, True),
    dict.fromkeys(THINKING_SWITCHES, False),
)
_NO_TOOLS = ()  # Hermes 3's template for tools fails on `None`.
_LANDMARK = "Zq9at{}qZ"
# In a result that the template writes as JSON, the landmark is a member of an object around it.
_LANDMARKS = re.compile(r'\{"Zq9around": |, "Zq9at(\d+)qZ": 0\}|Zq9at(\d+)qZ')


class _InexactError(Exception):
    """Says what the template does that leaves the mask in doubt."""


class _Rendering:
    """A conversation's ids and text, and the offset in the text at which each landmark would stand."""

    def __init__(self, ids: list[int], marked_ids: list[int], vocabulary: Vocabulary) -> None:
        self.ids = ids
        self.text, self.starts = _decoded(ids, vocabulary)
        marked = _decoded(marked_ids, vocabulary)[0]
        self.landmarks: dict[int, int] = {}
        removed = 0
        for found in _LANDMARKS.finditer(marked):
            if number := found[1] or found[2]:
                self.landmarks[int(number)] = found.start() - removed
            removed += len(found[0])
        if _LANDMARKS.sub("", marked) != self.text:
            raise _InexactError("it writes a turn differently depending on a message's last words")


class Samples:
    def __init__(self, prompts: Prompts, format: Format, vocabulary: Vocabulary) -> None:
        self._prompts = prompts
        self._format = format
        self._vocabulary = vocabulary
        # What a generation prompt may write of the turn itself, and history may leave out.
        pairs = [*format.reasoning, *filter(None, [format.answer])]
        markers = any_of(stripped_spellings(*(marker for tags in pairs for marker in (tags.open, tags.close))))
        self._is_prefill = re.compile(rf"(?:\s|{markers})*").fullmatch
        self._turn_opener = re.compile(rf"(?:{any_of(stripped_spellings(format.turn))})\n?").match

    def sample(
        self, messages: Sequence[Mapping[str, Any]], tools: Iterable[Any] | None, variables: Turn
    ) -> dict[str, list[int]]:
        turns = self._prompts.prepared(checked(messages, "messages"))
        if turns[0]["role"] == "assistant" or all(turn["role"] != "assistant" for turn in turns):
            raise ValueError("messages must hold a reply of the assistant's, and begin with what it replies to")
        offered = definitions(tools)

        def render(turns: list[Turn], **others: bool) -> list[int]:
            return self._prompts.ids_of(turns, offered, {**variables, "add_generation_prompt": False, **others})

        try:
            ids, spans = self._spans(turns, render)
        except _InexactError as cause:
            raise TemplateError(f"the chat template of {self._prompts.name} gives no exact mask: {cause}") from None
        mask = [0] * len(ids)
        for start, end in spans:
            mask[start:end] = [1] * (end - start)
        return {"input_ids": ids, "assistant_masks": mask}

    def _spans(self, turns: list[Turn], render: Callable[..., list[int]]) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and the range of each reply among them."""
        ids = render(turns)
        try:
            marked = _marked(turns, _before_last_space)
            whole = _Rendering(ids, render(marked), self._vocabulary)
        except _InexactError:  # GLM's looks for `/nothink` at the end of a message.
            marked = _marked(turns, _after_first_character)
            whole = _Rendering(ids, render(marked), self._vocabulary)
        spans: list[tuple[int, int]] = []
        first = next(position for position, turn in enumerate(turns) if not is_instruction(turn))
        previous = 0
        for position, turn in enumerate(turns):
            if turn["role"] != "assistant":
                continue
            # The whole history for each reply would take quadratic time, and only the prompt's end matters.
            history = [*marked[: min(first + 1, previous)], *marked[previous:position]]
            after_reply = spans[-1][1] if spans and previous == position - 1 else None
            prompts = (render(history, add_generation_prompt=True, **switches) for switches in _THINKING_MODES)
            start = self._start(whole, position, prompts, after_reply)
            end = self._end(whole, position, start)
            if end is None and position == len(turns) - 1:
                ids = [*ids, self._stop_after(turn, render)]
                end = len(ids)
            if end is None:
                raise _InexactError("it writes no stop token after a reply")
            self._check_calls(turn, ids[start:end])
            spans.append((start, end))
            previous = position
        return ids, spans

    def _start(self, whole: _Rendering, position: int, prompts: Iterator[list[int]], after_reply: int | None) -> int:
        """The first token that this reply's prompt does not have. `after_reply` is the end of a reply just before it.

        The prompt is the first that the conversation goes on from. A reply without reasoning was not asked for with
        `<think>`, so if the prompt as given does not fit, those with thinking on and off are tried.
        """
        if after_reply is None and position - 1 not in whole.landmarks:
            raise _InexactError("it leaves out the message before a reply")
        offset = whole.landmarks[position - 1] if after_reply is None else whole.starts[after_reply]
        tails = []
        for prompt in prompts:
            if after_reply is None:
                tail = _LANDMARKS.split(_decoded(prompt, self._vocabulary)[0])[-1]
            else:
                last_stop = max((index for index, id in enumerate(prompt) if id in self._ends), default=0)
                tail = self._vocabulary.text_of(prompt[last_stop + 1 :])
            shared = shared_start(tail, whole.text[offset : offset + len(tail) + 100])
            tails.append((shared, tail[len(shared) :]))
            if not tail[len(shared) :].strip():
                break
        shared, rest = tails[0] if tails[-1][1].strip() else tails[-1]
        if not self._is_prefill(rest):
            raise _InexactError(f"it asks for a reply with {rest[-80:]!r}, but does not write that before one")
        offset += len(shared)
        # Diffusion Gemma's history opens a turn after results, where its prompt does not.
        offset += len(opener[0]) if (opener := self._turn_opener(whole.text, offset)) else 0
        # A token that is partly the prompt's is the model's. So are all the tokens of one character.
        return bisect_left(whole.starts, whole.starts[bisect_right(whole.starts, offset) - 1])

    def _end(self, whole: _Rendering, position: int, start: int) -> int | None:
        """After the reply's stop token."""
        later = min((offset for index, offset in whole.landmarks.items() if index > position), default=len(whole.text))
        places = range(start, bisect_left(whole.starts, later, hi=len(whole.ids)))
        stop = next((index for index in places if whole.ids[index] in self._stops), None)
        if stop is None and position + 1 in whole.landmarks:
            # Harmony's history ends an earlier answer as it ends any message.
            stop = next((index for index in reversed(places) if whole.ids[index] in self._ends), None)
        return None if stop is None else stop + 1

    def _stop_after(self, reply: Turn, render: Callable[..., list[int]]) -> int:
        """GLM stops by opening the next turn, so the last reply's stop token is in no rendering of the conversation."""
        calls = reply.get("tool_calls") or ()
        results = [{"role": "tool", "tool_call_id": call.get("id"), "content": "Done."} for call in calls]
        ids, ((_, end),) = self._spans(self._prompts.prepared([_QUESTION, reply, *(results or [_QUESTION])]), render)
        return ids[end - 1]

    def _check_calls(self, reply: Turn, ids: list[int]) -> None:
        text = self._vocabulary.text_of(ids)
        names = [call["function"]["name"] for call in reply.get("tool_calls") or ()]
        if any(text.count(name) < names.count(name) for name in names):
            raise _InexactError("it leaves a call out of the turn that makes it")

    @functools.cached_property
    def _stops(self) -> frozenset[int]:
        """The known ones. If the template ends an answer with none of them, also the token with which it does."""

        def ids(answer: str, question: str) -> list[int]:
            turns = [_QUESTION, {"role": "assistant", "content": answer}, {"role": "user", "content": question}]
            return self._prompts.render(self._prompts.style.adapt(turns), _NO_TOOLS, {})

        usual = ids("a", "a")
        start = len(usual) - len(_shared_end(usual, ids("b", "a")))
        between = usual[start : len(usual) - len(_shared_end(usual, ids("a", "b")))]
        added = set(self._vocabulary.added.values())
        tokens = [id for id in between if id in added and self._vocabulary.text_of([id]).strip()]
        is_known = not set(tokens).isdisjoint(self._vocabulary.turn_ends)
        return frozenset([*self._vocabulary.stop_ids, *([] if is_known else tokens[:1])])

    @functools.cached_property
    def _ends(self) -> frozenset[int]:
        return self._stops.union(self._vocabulary.turn_ends)


class Rollouts:
    """Finds the model's turns in the ids of a tool loop. One ends at its stop token; the next follows the results."""

    def __init__(self, prompts: Prompts, format: Format, vocabulary: Vocabulary) -> None:
        self._prompts = prompts
        self._format = format
        self._vocabulary = vocabulary

    def turns(
        self, ids: list[int], messages: Sequence[Mapping[str, Any]] | None
    ) -> Iterator[tuple[list[int], int, int]]:
        """For each turn: the ids between the turn before and it, its start, and its end."""
        results = None if messages is None else _results_between_replies(messages)
        before: list[int] = []
        start = 0
        while True:
            stops = (index + 1 for index in range(start, len(ids)) if ids[index] in self._vocabulary.stop_ids)
            end = next(stops, len(ids))
            is_last = results == [] or self._vocabulary.padding.issuperset(ids[end:])
            between = results.pop(0) if results else None
            following = None if is_last else self._next_start(ids, end, between)
            if following is None:
                yield before, start, len(ids)
                return
            if between is not None:
                end = self._last_own_stop(ids, end, following, between)
            yield before, start, end
            before, start = ids[end:following], following

    def _last_own_stop(self, ids: list[int], end: int, following: int, results: list[str]) -> int:
        """A trainer may not know every stop token, and what follows one in `CALL<|endoftext|>…<|im_end|>` counts too.

        So of the stop tokens up to the next turn, only as many are left to the results as the template writes there.
        """
        stop_ids = self._vocabulary.stop_ids
        usual, with_first, with_each = self._stops_around_results
        if ids[end - 1] in usual:
            return end
        spelled = sum(result.count(self._vocabulary.text_of([id])) for result in results for id in stop_ids)
        ends = [index + 1 for index in range(end - 1, following) if ids[index] in stop_ids]
        return ends[max(len(ends) - 1 - with_first - with_each * (len(results) - 1) - spelled, 0)]

    @functools.cached_property
    def _stops_around_results(self) -> tuple[list[int], int, int]:
        """The stop token after a call, if there is one; and how many come with its first result, and with each more."""

        def stops(ids: list[int]) -> list[int]:
            return [id for id in ids if id in self._vocabulary.stop_ids]

        one = stops(self._after_results(["a"]))
        from_call = one[len(stops(self._prompts.render([_QUESTION], _NO_TOOLS, {}))) :]
        with_first = len(from_call[1:])
        try:
            return from_call[:1], with_first, len(stops(self._after_results(["a", "b"]))) - len(one)
        except TemplateError:
            return from_call[:1], with_first, with_first

    def _next_start(self, ids: list[int], end: int, results: list[str] | None) -> int | None:
        opening, is_after_each = self._opening
        width = len(opening)
        places = (index + width for index in range(end, len(ids)) if ids[index : index + width] == opening)
        if results is not None:
            # A trainer tokenizes a result as it is, so one that spells the opening holds its very tokens.
            spelled = sum(result.count(self._vocabulary.text_of(opening)) for result in results)
            return next(itertools.islice(places, spelled + (len(results) - 1) * is_after_each, None), None)
        # Mistral and Gemma 4 open no turn, so the reply is what follows a result and does not begin as the first did.
        # In Gemma 4, the token that opens a result is the stop token.
        openers = set(ids[end - 1 : end + 1]).intersection(self._vocabulary.added.values()) if is_after_each else set()
        return next((place for place in places if openers.isdisjoint(ids[place : place + 1])), None)

    @functools.cached_property
    def _opening(self) -> tuple[list[int], bool]:
        """The ids with which a prompt ends after results, and whether they follow each result.

        They begin at an added token, since text before that merges with the result. Reasoning that the prompt opens is
        left to the turn, so that the template's variables make no difference.
        """
        one, other = (self._after_results([text]) for text in "ab")
        ending = _shared_end(one, other)
        added = set(self._vocabulary.added.values())
        ending = list(itertools.dropwhile(lambda id: id not in added, ending)) or ending
        if stops := [index for index, id in enumerate(ending[:-1]) if id in self._vocabulary.stop_ids]:
            ending = ending[stops[-1] :]  # How the result itself is closed differs between a trainer and `render`.
        text, starts = _decoded(ending, self._vocabulary)
        markers = stripped_spellings(*(marker for tags in self._format.reasoning for marker in (tags.open, tags.close)))
        if (reasoning := re.search(any_of(markers), text)) and reasoning.start():
            ending = ending[: bisect_right(starts, reasoning.start()) - 1]
        if not ending:
            raise TemplateError(
                f"the chat template of {self._prompts.name} writes nothing between a result and a reply"
            )
        try:
            # Inkling writes those ids between two calls as well, so only what follows the first result is counted.
            after_first = _shared_end(*(self._after_results([text, "c"]) for text in "ab"))
        except TemplateError:
            return ending, False
        return ending, _count(ending, after_first) > 1

    def _after_results(self, results: list[str]) -> list[int]:
        function = {"name": "look", "arguments": {}}
        calls = [{"id": f"call0000{n}", "type": "function", "function": function} for n in range(len(results))]
        later = [
            {"role": "tool", "tool_call_id": call["id"], "name": "look", "content": text}
            for call, text in zip(calls, results, strict=True)
        ]
        return self._prompts.render(
            [_QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}, *later], _NO_TOOLS, {}
        )


def _results_between_replies(messages: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    groups = itertools.groupby(messages, lambda message: message["role"] == "assistant")
    return [[str(message.get("content")) for message in group] for is_reply, group in groups if not is_reply]


def _count(part: list[int], ids: list[int]) -> int:
    return sum(ids[index : index + len(part)] == part for index in range(len(ids)))


def _shared_end(one: list[int], other: list[int]) -> list[int]:
    shared = sum(itertools.takewhile(bool, map(operator.eq, reversed(one), reversed(other))))
    return one[len(one) - shared :]


def _decoded(ids: list[int], vocabulary: Vocabulary) -> tuple[str, list[int]]:
    """The text, and the offset at which each token starts, and then of the end."""
    decoder = Decoder(vocabulary, Mask(Spellings([])), continues_text=True)
    return decoder.decode(ids) + decoder.finish(), decoder.offsets()


def _before_last_space(text: str) -> int:
    """Templates trim a message, so the landmark must not shield its whitespace."""
    return len(text.rstrip())


def _after_first_character(text: str) -> int:
    return len(text) - len(text.lstrip()[1:]) if text.strip() else 0


def _marked(turns: list[Turn], place_in: Callable[[str], int]) -> list[Turn]:
    def mark(content: Any, landmark: str) -> Any:
        if content is None or isinstance(content, str):
            text = content or ""
            return text[: place_in(text)] + landmark + text[place_in(text) :]
        if not has_parts(content):
            return {"Zq9around": content, landmark: 0}
        last = max((index for index, part in enumerate(content) if part["type"] == "text"), default=None)
        if last is None:
            return [*content, {"type": "text", "text": landmark}]
        return [*content[:last], {**content[last], "text": mark(content[last]["text"], landmark)}, *content[last + 1 :]]

    return [
        turn if turn["role"] == "assistant" else {**turn, "content": mark(turn.get("content"), _LANDMARK.format(index))}
        for index, turn in enumerate(turns)
    ]

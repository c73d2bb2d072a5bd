"""Rearrangements of a conversation. Most are for templates that refuse or skip one order of turns."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

Turn = dict[str, Any]

_INSTRUCTING = ("system", "developer")


def joined(turns: list[Turn], member: str = "content") -> str:
    return "\n\n".join(turn[member] for turn in turns if turn.get(member))


def is_instruction(turn: Turn) -> bool:
    return turn["role"] in _INSTRUCTING


def in_order_of_calls(turns: list[Turn]) -> Iterator[Turn]:
    """Each result follows its call's turn, in the order of the calls: most templates pair the two by position alone.

    A result that names no call of the conversation answers the first open call of the turn before it.
    """
    answers: dict[int, list[Turn | None]] = {}  # By the position of a turn with calls, a place for each call's result
    open_calls: dict[Any, deque[tuple[int, int]]] = {}
    others: list[tuple[int, Turn]] = []
    for position, turn in enumerate(turns):
        if calls := turn.get("tool_calls"):
            answers[position] = [None] * len(calls)
            # Some clients use an id again, in a later turn or even in the same one.
            places: dict[Any, deque[tuple[int, int]]] = {}
            for index, call in enumerate(calls):
                places.setdefault(call.get("id"), deque()).append((position, index))
            open_calls |= places
        if turn.get("role") == "tool" and (waiting := open_calls.get(turn.get("tool_call_id") or "")):
            caller, index = waiting.popleft()
            answers[caller][index] = turn
        else:
            others.append((position, turn))
    rest = deque(others)
    while rest:
        position, turn = rest.popleft()
        yield turn
        results = answers.get(position, [])
        for index, result in enumerate(results):
            following = rest[0][1] if rest else {}
            names_a_call = (following.get("tool_call_id") or "") in open_calls
            if result is None and following.get("role") == "tool" and not names_a_call:
                results[index] = rest.popleft()[1]
        while results and results[-1] is None:
            results.pop()
        for call, result in zip(turn.get("tool_calls") or (), results, strict=False):
            yield result or {"role": "tool", "tool_call_id": call.get("id"), "content": "(no result)"}


def has_distinct_ids(turn: Turn) -> bool:
    ids = [call.get("id") for call in turn.get("tool_calls") or ()]
    return all(ids) and len(set(ids)) == len(ids)


def with_counted_ids(turns: list[Turn], id_for: Callable[[str, int], str]) -> Iterator[Turn]:
    """`id_for` is given a call's name, and its position in the conversation. Results must be in the calls' order."""
    count = itertools.count()
    ids: deque[str] = deque()
    for turn in turns:
        if turn["role"] == "tool":
            yield {**turn, "tool_call_id": ids.popleft()} if ids else turn
            continue
        calls = [{**call, "id": id_for(call["function"]["name"], next(count))} for call in turn.get("tool_calls") or ()]
        ids = deque(call["id"] for call in calls)
        yield {**turn, "tool_calls": calls} if calls else turn


def one_instruction(turns: list[Turn]) -> Iterator[Turn]:
    """A later one joins its neighbour. At the start, it would make the server read the whole prompt again."""
    leading = list(itertools.takewhile(is_instruction, turns))
    if leading:
        yield {**leading[0], "content": joined(leading)}
    for run in _runs(turns[len(leading) :], _goes_with_instruction):
        role = "user" if is_instruction(run[0]) else run[0]["role"]
        yield {**run[0], "role": role, "content": joined(run)}


def _goes_with_instruction(first: Turn, turn: Turn) -> bool:
    if is_instruction(turn):
        return bool(first["role"] != "assistant")
    return is_instruction(first) and turn["role"] == "user"


def _runs(turns: list[Turn], goes_with: Callable[[Turn, Turn], bool]) -> list[list[Turn]]:
    """`goes_with` is asked about a run's first turn and the next turn."""
    runs: list[list[Turn]] = []
    for turn in turns:
        if runs and goes_with(runs[-1][0], turn):
            runs[-1].append(turn)
        else:
            runs.append([turn])
    return runs


def instruction_from_user(turns: list[Turn]) -> Iterator[Turn]:
    """There is at most one, and it is first."""
    if not turns or not is_instruction(turns[0]):
        yield from turns
        return
    count = 2 if turns[1:] and turns[1]["role"] == "user" else 1
    yield {"role": "user", "content": joined(turns[:count])}
    yield from turns[count:]


def one_call_a_turn(turns: list[Turn]) -> Iterator[Turn]:
    """Turn parallel calls and their results into alternating turns."""
    position = 0
    while position < len(turns):
        turn = turns[position]
        position += 1
        if len(turn.get("tool_calls", ())) < 2:
            yield turn
            continue
        results: dict[str | None, list[Turn]] = {}
        while position < len(turns) and turns[position]["role"] == "tool":
            results.setdefault(turns[position].get("tool_call_id"), []).append(turns[position])
            position += 1
        for call in turn["tool_calls"]:
            yield {**turn, "tool_calls": [call]}
            turn = {"role": "assistant", "content": ""}
            if answers := results.get(call.get("id")):
                yield answers.pop(0)
        yield from itertools.chain.from_iterable(results.values())


def results_from_user(turns: list[Turn], marked: str = "Tool result:\n{}") -> Iterator[Turn]:
    for are_results, group in itertools.groupby(turns, lambda turn: turn["role"] == "tool"):
        if are_results:
            yield {"role": "user", "content": "\n\n".join(marked.format(result["content"]) for result in group)}
        else:
            yield from group


def stray_results_from_user(turns: list[Turn]) -> Iterator[Turn]:
    """Those that can answer no call of the turn before them."""
    calls: list[Any] = []
    for are_results, group in itertools.groupby(turns, lambda turn: turn["role"] == "tool"):
        members = list(group)
        yield from _results_of(calls, members) if are_results else members
        calls = members[-1].get("tool_calls") or []


def _results_of(calls: list[Any], results: list[Turn]) -> Iterator[Turn]:
    """One that names no call answers the first that has none. Strays come last, as the others must follow the calls."""
    ids = dict.fromkeys(call.get("id") for call in calls)
    named = {result.get("tool_call_id") for result in results}
    unanswered = [id for id in reversed(ids) if id not in named]
    strays = []
    for result in results:
        if result.get("tool_call_id") in ids:
            yield result
        elif unanswered:
            yield {**result, "tool_call_id": unanswered.pop()}
        else:
            strays.append(result)
    yield from results_from_user(strays)


def without_empty_replies(turns: list[Turn]) -> Iterator[Turn]:
    """A reply that was cut in its reasoning, or in its only call, has nothing else."""
    return (turn for turn in turns if turn["role"] != "assistant" or turn["content"] or turn.get("tool_calls"))


def user_first(turns: list[Turn]) -> Iterator[Turn]:
    leading = list(itertools.takewhile(is_instruction, turns))
    rest = turns[len(leading) :]
    yield from leading
    if not rest or rest[0]["role"] != "user":
        yield {"role": "user", "content": "Go on."}
    yield from rest


def alternating(turns: list[Turn]) -> Iterator[Turn]:
    for role, group in itertools.groupby(turns, lambda turn: turn["role"]):
        members = list(group)
        if role not in ("user", "assistant") or len(members) == 1:
            yield from members
            continue
        calls = [call for turn in members for call in turn.get("tool_calls") or ()]
        optional = {"reasoning_content": joined(members, "reasoning_content"), "tool_calls": calls}
        yield {"role": role, "content": joined(members)} | {name: value for name, value in optional.items() if value}


def user_within_results(turns: list[Turn]) -> Iterator[Turn]:
    """What the user says right after results is added to the last of them."""
    for run in _runs(turns, lambda first, turn: (first["role"], turn["role"]) == ("tool", "user")):
        yield {**run[0], "content": joined(run)}

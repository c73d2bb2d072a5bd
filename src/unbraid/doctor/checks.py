"""The checks: from all the replies to a verdict on each subject. There is no I/O here.

A fault is shown under the check that it is about, in whichever reply it was seen. So reasoning in the answer fails
`reasoning`, and not the calls beside it.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import permutations
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from unbraid.doctor import probes
from unbraid.doctor.findings import Cure, Finding, Observation, Verdict, in_format, quoted, spelled
from unbraid.doctor.probes import Probe
from unbraid.doctor.replies import Wire
from unbraid.mending import Fault

_WORST_FIRST: tuple[Verdict, ...] = ("server", "model", "pass", "skipped")
_WIRE_CHECKS = {
    "ids": ("each call has one id of its own", (Wire.MISSING_ID, Wire.SHARED_ID, Wire.CHANGED_ID)),
    "indexes": ("streamed calls count up from 0", (Wire.MISSING_INDEX, Wire.SHARED_INDEX, Wire.SKIPPED_INDEX)),
    "finish_reasons": (
        "each reply ends with the reason that fits it",
        (Wire.MISSING_FINISH_REASON, Wire.UNKNOWN_FINISH_REASON, Wire.CALLS_WITH_STOP, Wire.EARLY_FINISH_REASON),
    ),
    "reply_shape": (
        "replies and chunks are as the protocol says",
        (Wire.UNREADABLE_REPLY, Wire.WRONG_MODE, Wire.ARGUMENTS_NOT_TEXT, Wire.MISSING_NAME, Wire.REPEATED_NAME),
    ),
}


class Outcome(Struct, frozen=True):
    name: str
    finding: Finding
    failing: list[Observation] = []


class Replies:
    """All that was seen. `pairs` has the whole and the streamed reply to each probe."""

    def __init__(self, pairs: dict[Probe, tuple[Observation, Observation]]) -> None:
        self.pairs = pairs
        self.answered = [seen for pair in pairs.values() for seen in pair if seen.reply.error is None]

    def parses_calls(self, *, streamed: bool) -> bool:
        """A forced call proves nothing: servers make it with a JSON schema, and need no parser for it."""
        free = (seen for seen in self.answered if "tool_choice" not in seen.probe.options)
        return any(seen.calls for seen in free if seen.exchange.is_streamed == streamed)

    def failure(self, seen: Observation) -> Finding | None:
        has_parser = any(self.parses_calls(streamed=streamed) for streamed in (False, True))
        return seen.without_reply(Cure.BETTER_PARSER if has_parser else Cure.CALL_PARSER)

    def fault_of_calls(self, seen: Observation) -> Finding | None:
        parses_others = self.parses_calls(streamed=seen.exchange.is_streamed)
        return self.failure(seen) or seen.damaged_call() or seen.lost_call(parses_others=parses_others)

    def beside(self, probe: Probe, seen: Observation) -> Observation:
        """The reply to another probe that was asked in the same way."""
        return self.pairs[probe][seen.exchange.is_streamed]


def outcomes(replies: Replies, repeats: list[Observation]) -> Iterator[Outcome]:
    """`repeats` are more replies to the probe of `first_difference`."""
    for probe, judge in _JUDGES.items():
        yield _worst(probe.name, [(seen, judge(seen, replies)) for seen in replies.pairs[probe]])
    yield _reasoning(replies)
    yield _stray_markup(replies)
    yield _streamed_and_whole(replies, repeats)
    for name in _WIRE_CHECKS:
        yield _wire(name, replies)


def _worst(name: str, findings: list[tuple[Observation, Finding]]) -> Outcome:
    verdict = next(verdict for verdict in _WORST_FIRST if any(finding.verdict == verdict for _, finding in findings))
    worst = [(seen, finding) for seen, finding in findings if finding.verdict == verdict]
    modes = {seen.exchange.is_streamed for seen, _ in worst}
    finding = worst[-1][1] if verdict == "pass" else worst[0][1]  # A stream has more to say of a success.
    if len(modes) == 1 and not (name == "indexes" or verdict == "skipped"):
        finding = replace(finding, detail=f"{'streamed' if modes.pop() else 'not streamed'}: {finding.detail}")
    return Outcome(name, finding, [seen for seen, each in findings if each.verdict in ("server", "model")])


def _asked_calls(success: str) -> Callable[[Observation, Replies], Finding]:
    def judge(seen: Observation, replies: Replies) -> Finding:
        is_met = seen.probe.is_met_by(seen.calls)
        return replies.fault_of_calls(seen) or (Finding("pass", success) if is_met else seen.miss())

    return judge


def _one_call(seen: Observation, replies: Replies) -> Finding:
    finding = _asked_calls("the call came as asked")(seen, replies)
    asked = seen, replies.beside(probes.REASONING, seen), replies.beside(probes.LONG_FILE, seen)
    with_tools, without_tools, long = (each.reply.tokens("prompt") or 0 for each in asked)
    # A gateway that drops `tools` looks just like a model that will not call. A count may be off, so this is no proof.
    if finding.verdict == "model" and not seen.calls and 0 < with_tools <= without_tools < long:
        detail = f"{finding.detail}; the prompt has only {with_tools} tokens, so the tools may not have reached it"
        return Finding("model", detail, Cure.TEMPLATE)
    return finding


def _non_ascii(seen: Observation, replies: Replies) -> Finding:
    finding = _asked_calls("the text came through unchanged")(seen, replies)
    text = seen.argument("text")
    if finding.verdict != "model" or text is None:
        return finding
    # A weak model can write half a character once. Only a decoder does it to several, or in one of the two ways.
    whole = replies.pairs[seen.probe][0].argument("text")
    broken_words = sum("\ufffd" in word for word in text.split())
    is_split = broken_words > 1 or (broken_words == 1 and whole == probes.NOTE)
    misreadings = ("Grüße".encode().decode("latin-1"), "Köln".encode().decode("latin-1"), "Gr??e aus K?ln")
    if is_split or any(word in text for word in misreadings):
        return Finding("server", f"characters were decoded wrongly: {quoted(text)}", Cure.BETTER_PARSER)
    return finding


def _long_file(seen: Observation, replies: Replies) -> Finding:
    if fault := replies.fault_of_calls(seen):
        return fault
    content = seen.argument("content")
    if content is None or seen.reply.is_cut:
        return seen.miss()
    pieces = replies.pairs[seen.probe][1].reply.calls
    streaming = ""
    if pieces:
        count = pieces[0].pieces
        streaming = f"; it streams, in {count} pieces" if count > 2 else "; it does not stream, but comes all at once"
    if content.strip() == probes.FILE.strip():
        return Finding("pass", f"{len(content)} characters came through unchanged{streaming}")
    same = _shared_length(content, probes.FILE)
    return Finding("model", f"the file differs: after {same} characters it has {quoted(content[same:], 40)}{streaming}")


def _shared_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


def _cut_call(seen: Observation, replies: Replies) -> Finding:
    if finding := replies.failure(seen):
        return finding
    reply, uncut = seen.reply, replies.beside(probes.LONG_FILE, seen)
    request = seen.exchange.request
    limit, written = request.get("max_tokens") or request["max_completion_tokens"], reply.tokens("completion")
    is_object = bool(seen.calls) and isinstance(seen.calls[0][1], dict)
    content, whole_content = seen.argument("content") or "", uncut.argument("content") or ""
    # The same request gave a longer file when it had room, so the model did not close this one.
    is_closed_early = is_object and whole_content.startswith(content) and content.strip() != whole_content.strip()
    ends_a_line = not content or "\n" in content[-1] + whole_content[len(content) :][:1]
    may_have_given_up = ends_a_line and not reply.is_cut and written != limit
    if is_closed_early and not may_have_given_up:
        detail = f"a cut call was closed, and looks whole: {quoted(reply.calls[0].arguments, 160)}"
        return Finding("server", detail, Cure.BETTER_PARSER)
    if reply.finish_reason == "length":
        if reply.calls or uncut.calls:
            return Finding("pass", "the finish reason is `length`, and no cut call looks whole")
        return Finding("skipped", "the model made no call that could be cut")
    if reply.is_cut:
        return seen.out_of_tokens()
    is_half_a_call = bool(seen.calls) and not is_object
    if is_half_a_call or (written == limit and (uncut.reply.tokens("completion") or 0) > limit and not is_object):
        evidence = quoted(reply.calls[0].arguments if reply.calls else reply.content)
        detail = f"a cut call came with the finish reason `{reply.finish_reason}`, not `length`: {evidence}"
        return Finding("server", detail, Cure.BETTER_PARSER)
    return Finding("skipped", f"the limit of {limit} tokens did not cut a call")


def _forced(seen: Observation, replies: Replies) -> Finding:
    if fault := replies.fault_of_calls(seen):
        return fault
    names = {name for name, _ in seen.calls}
    is_named = seen.probe is probes.NAMED
    is_obeyed = names == {"get_time"} if is_named else bool(names)
    if is_obeyed:
        return Finding("pass", "the named tool was called" if is_named else "a call was made")
    if seen.reply.finish_reason == "length" and seen.reply.content.strip() and not names:
        # llama-server lets a model talk before its call, and only keeps it from stopping.
        return Finding("model", f"the model talked until the token limit: {quoted(seen.reply.content, 60)}")
    if seen.reply.is_cut:
        return seen.out_of_tokens()
    instead = f"a call to {quoted(', '.join(sorted(names)))}" if names else f"no call, but {quoted(seen.reply.content)}"
    # Some servers only ask the model to obey. That is seen to fail only with a model that can do as it is asked.
    if probes.ONE_CALL.is_met_by(replies.beside(probes.ONE_CALL, seen).calls):
        return Finding("server", f"`tool_choice` is not enforced: there is {instead}", Cure.BETTER_PARSER)
    return Finding("model", f"there is {instead}")


def _none(seen: Observation, replies: Replies) -> Finding:
    if finding := replies.failure(seen):
        return finding
    if seen.calls:
        detail = f"`tool_choice` is not enforced: there is a call to {quoted(seen.calls[0][0])}"
        return Finding("server", detail, Cure.BETTER_PARSER)
    if seen.lost_call(parses_others=False) and seen.reply.content.strip():
        # vLLM leaves the tools in the prompt, and rightly parses nothing.
        return Finding("model", f"no call came, but the model wrote one as text: {quoted(seen.reply.content)}")
    return Finding("pass", "no call was made")


def _tool_result(seen: Observation, replies: Replies) -> Finding:
    if fault := replies.fault_of_calls(seen):
        is_of_the_history = seen.reply.error and replies.beside(probes.ONE_CALL, seen).reply.error is None
        return replace(fault, cure=Cure.TEMPLATE) if is_of_the_history and fault.verdict == "server" else fault
    if probes.FORECAST in seen.reply.content.lower():
        return Finding("pass", "the answer uses the result")
    if seen.reply.is_cut:
        return seen.out_of_tokens()
    answer = "another call" if seen.calls else quoted(seen.reply.content)
    return Finding("model", f"the result said `{probes.FORECAST}`, and the answer is {answer}")


_JUDGES = {
    probes.ONE_CALL: _one_call,
    probes.PARALLEL: _asked_calls("both calls came"),
    probes.NON_ASCII: _non_ascii,
    probes.TYPED: _asked_calls("nested values kept their types"),
    probes.LONG_FILE: _long_file,
    probes.CUT: _cut_call,
    probes.REQUIRED: _forced,
    probes.NAMED: _forced,
    probes.NONE: _none,
    probes.RESULT: _tool_result,
}


def _misplaced_reasoning(replies: Replies) -> list[tuple[Observation, Finding]]:
    leaks = []
    # An engine's parser for `<think>` takes an answer that has no tags for reasoning, so it suits only such a model.
    texts = [seen for seen in replies.answered if seen.reply.content.strip() and not seen.reply.is_cut]
    always_reasons = all(seen.problem(Fault.REASONING_IN_CONTENT) for seen in texts)
    is_habit = len({seen.probe for seen in replies.answered if seen.problem(Fault.REASONING_IN_CONTENT)}) > 1
    for seen in replies.answered:
        if seen.problem(Fault.REASONING_IN_CONTENT):
            format = seen.looks_like(seen.reply.content)
            detail = f"reasoning{in_format(format)} is in the answer: {quoted(seen.reply.content)}"
            finding = Finding(
                "server", detail, Cure.REASONING_PARSER, format if always_reasons else None, can_mend=True
            )
            if format is None and not is_habit:  # Asked to think, any model may make up a `<thinking>`.
                finding = Finding("model", detail, Cure.MEND, can_mend=True)
            leaks.append((seen, finding))
    for pair in replies.pairs.values():
        for seen, other in permutations(pair):
            text = seen.reply.reasoning.strip()
            if text and text == other.reply.content.strip() and not (seen.reply.content.strip() or seen.reply.is_cut):
                detail = f"the answer is taken for reasoning: {quoted(text)}"
                leaks.append((seen, Finding("server", detail, Cure.REASONING_PARSER)))
    return leaks


def _reasoning(replies: Replies) -> Outcome:
    name, pair = probes.REASONING.name, replies.pairs[probes.REASONING]
    if leaks := _misplaced_reasoning(replies):
        return _worst(name, leaks)

    def judge(seen: Observation) -> Finding:
        reply = seen.reply
        if finding := seen.without_reply(None):
            return finding
        alike = [each.reply for each in replies.answered if each.exchange.is_streamed == seen.exchange.is_streamed]
        if reply.reasoning.strip() and not reply.is_cut and not reply.content.strip():
            # A parser that waits for `</think>` from a model that never writes it does this to every reply.
            if not any(each.content.strip() for each in alike):
                detail = f"no reply has an answer; it is all taken for reasoning: {quoted(reply.reasoning)}"
                return Finding("server", detail, Cure.REASONING_PARSER)
            return Finding("model", f"the model stopped in its reasoning: {quoted(reply.reasoning)}")
        if any(each.reasoning.strip() or each.tokens("reasoning") for each in alike):
            return Finding("pass", "reasoning is kept apart from the answer")
        return Finding("skipped", "no reply had reasoning")

    return _worst(name, [(seen, judge(seen)) for seen in pair])


def _stray_markup(replies: Replies) -> Outcome:
    # A model may write one closer too many. A parser that leaves them does so for more than one question.
    is_habit = len({seen.probe for seen in replies.answered if seen.problem(Fault.STRAY_MARKUP)}) > 1

    def judge(seen: Observation) -> Finding | None:
        problem = None if seen.reply.is_cut else seen.problem(Fault.STOP_TOKEN, Fault.STRAY_MARKUP)
        if problem is None:
            return None
        detail = f"{problem.message}: {quoted(problem.text)}"
        if is_habit or problem.code == Fault.STOP_TOKEN:
            return Finding("server", detail, Cure.BETTER_PARSER, can_mend=True)
        return Finding("model", detail, Cure.MEND, can_mend=True)

    return _in_any_reply("stray_markup", replies.answered, judge, "no stop token or loose marker is in an answer")


def _wire(name: str, replies: Replies) -> Outcome:
    success, faults = _WIRE_CHECKS[name]
    codes = {fault.code for fault in faults}

    def judge(seen: Observation) -> Finding | None:
        for fault in seen.reply.faults:
            if fault.code in codes:
                detail = f"{fault.message}: {quoted(fault.text)}" if fault.text else fault.message
                return Finding("server", detail, Cure.BETTER_PARSER)
        return None

    relevant = replies.answered
    if name in ("ids", "indexes"):
        relevant = [seen for seen in relevant if seen.calls and (seen.exchange.is_streamed or name == "ids")]
    return _in_any_reply(name, relevant, judge, success)


def _in_any_reply(
    name: str, relevant: list[Observation], judge: Callable[[Observation], Finding | None], success: str
) -> Outcome:
    if faults := [(seen, finding) for seen in relevant if (finding := judge(seen))]:
        return _worst(name, faults)
    return Outcome(name, Finding("pass", success) if relevant else Finding("skipped", "no reply could show it"))


def _gist(seen: Observation) -> tuple[Any, ...]:
    return seen.calls, seen.reply.content.strip(), seen.reply.reasoning.strip()


def _comparable(replies: Replies) -> Iterable[tuple[Observation, Observation]]:
    """After a cut, a stream has sent what a whole reply may leave out."""
    pairs = (pair for probe, pair in replies.pairs.items() if probe is not probes.CUT)
    return [pair for pair in pairs if not any(seen.reply.error or seen.reply.is_cut for seen in pair)]


def _may_be_one_output(whole: Observation, streamed: Observation) -> bool:
    counts = {seen.reply.tokens("completion") for seen in (whole, streamed)}
    return len(counts - {None}) < 2


def first_difference(replies: Replies) -> Probe | None:
    """A probe whose two replies differ, though the model may have written the same. Other calls come first."""
    differing = [
        pair for pair in _comparable(replies) if _gist(pair[0]) != _gist(pair[1]) and _may_be_one_output(*pair)
    ]
    differing.sort(key=lambda pair: pair[0].calls == pair[1].calls)
    return differing[0][0].probe if differing else None


def _streamed_and_whole(replies: Replies, repeats: list[Observation]) -> Outcome:
    name, pairs = "streamed_and_whole", list(_comparable(replies))
    if probe := first_difference(replies):
        pair = replies.pairs[probe]
        # Sampling differs from one request to the next, even at temperature 0. It does not follow `stream`.
        if repeats and all(_gist(seen) == _gist(pair[seen.exchange.is_streamed]) for seen in repeats):
            whole, streamed = next(parts for parts in zip(*map(_gist, pair), strict=True) if parts[0] != parts[1])
            detail = f"{probe.name} gives {_shown(whole)} each time, but streamed {_shown(streamed)}"
            return Outcome(name, Finding("server", detail, Cure.BETTER_PARSER), list(pair))
    if not pairs:
        return Outcome(name, Finding("skipped", "no request was answered in both ways"))
    if other := [pair for pair in pairs if pair[0].calls != pair[1].calls]:
        detail = f"the model's calls vary from one request to the next, in {len(other)} of {len(pairs)}"
        return Outcome(name, Finding("model", detail), list(other[0]))
    return Outcome(name, Finding("pass", f"{len(pairs)} requests gave the same calls in both ways"))


def _shown(part: Any) -> str:
    if isinstance(part, str):
        return quoted(part)
    return quoted(spelled(part), 200) if part else "no call"

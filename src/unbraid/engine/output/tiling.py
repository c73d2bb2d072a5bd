"""A log of claims, as spans that cover an output without a gap."""

from collections.abc import Iterable, Iterator

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.spans import Claim, SpanLog


def tiles(log: SpanLog, origin: int, text: str, content: str) -> list[Claim]:
    """`text` began at the offset `origin`, and `content` is what was sent of it. What nothing claims is markup."""
    claims = [_without_layout(claim, text) for claim in _in_output(log.claims, origin)]
    sent = list(_sent(_in_output(log.content, origin), text, content))
    sent.reverse()
    result: list[Claim] = []
    reached = 0
    for kind, start, end in [*claims, Claim("markup", len(text), len(text))]:
        while sent and sent[-1].start < start:
            piece = sent.pop()
            if piece.end > start:  # The text of a broken call is content too.
                sent.append(Claim("content", start, piece.end))
            reached = _add(result, Claim("content", piece.start, min(piece.end, start)), reached)
        reached = _add(result, Claim(kind, start, end), reached)
    return result


def _add(result: list[Claim], claim: Claim, reached: int) -> int:
    kind, start, end = claim
    if start > reached:
        _add(result, Claim("markup", reached, start), reached)
    start = max(start, reached)
    if start >= end and kind != "call":
        return start
    if result and result[-1].kind == kind and kind not in ("call", "broken_call"):
        start = result.pop().start
    result.append(Claim(kind, start, max(start, end)))
    return result[-1].end


def _in_output(claims: Iterable[Claim], origin: int) -> Iterator[Claim]:
    for kind, start, end in claims:
        yield Claim(kind, start - origin, max(end - origin, 0))


def _without_layout(claim: Claim, text: str) -> Claim:
    """Whitespace inside a call is no layout: the prompt may have begun the call, and the output may end in it."""
    if claim.kind == "reasoning":
        return claim
    kind, start, end = _trimmed(Claim(claim.kind, max(claim.start, 0), claim.end), text)
    is_cut = kind == "broken_call" and claim.end == len(text)
    return Claim(kind, 0 if claim.start < 0 else start, claim.end if is_cut else end)


def _trimmed(claim: Claim, text: str) -> Claim:
    words = text[claim.start : claim.end].lstrip(WHITESPACE)
    start = claim.end - len(words)
    return Claim(claim.kind, start, start + len(words.rstrip(WHITESPACE)))


def _sent(writes: Iterable[Claim], text: str, content: str) -> Iterator[Claim]:
    """What the content was given, without the whitespace that it left out."""
    position = 0
    gaps: list[Claim] = []
    for write in writes:
        words = _trimmed(write, text)
        if words.start > write.start:
            joins = bool(gaps) and gaps[-1].end == write.start
            gaps.append(Claim("content", gaps.pop().start if joins else write.start, words.start))
        if words.start < words.end:
            found = content.index(text[words.start], position)
            yield from _sent_gaps(gaps, text, content[position:found], words.start)
            yield words
            position = found + words.end - words.start
            gaps = [Claim("content", words.end, write.end)] if words.end < write.end else []
    yield from _sent_gaps(gaps, text, content[position:], len(text))


def _sent_gaps(gaps: list[Claim], text: str, whitespace: str, next_words: int) -> Iterator[Claim]:
    """Of the gap before words the end may be sent, such as an indentation. Any other is sent whole, or not at all."""
    last: list[Claim] = []
    if whitespace and gaps and gaps[-1].end == next_words:
        length = min(next_words - gaps[-1].start, len(whitespace))
        if whitespace.endswith(text[next_words - length : next_words]):
            last = [Claim("content", next_words - length, next_words)]
            whitespace = whitespace[:-length]
            gaps = gaps[:-1]
    for gap in gaps:
        if whitespace.startswith(text[gap.start : gap.end]):
            whitespace = whitespace[gap.end - gap.start :]
            yield gap
    yield from last

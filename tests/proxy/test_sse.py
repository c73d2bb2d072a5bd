"""The reader of server-sent events."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbraid.proxy.errors import ApiError
from unbraid.proxy.upstream.sse import EventDecoder


def decoded(reads):
    decoder = EventDecoder()
    return [data for read in reads for data in decoder.feed(read)]


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b"data: a\n\ndata:b\r\n\r\ndata:  c\r\r", [b"a", b"b", b" c"]),
        (b"data: a\ndata\ndata: b\n\n", [b"a\n\nb"]),
        (b": comment\nid: 1\nretry: 5\n\n\n\ndata: a\n: comment\n\n", [b"a"]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [b"a"]),
        (b"event: ping\ndata: a\n\ndata: b\n\nevent: error\ndata: c\n\n", [b"b", b"c"]),
        ("data: a\u2028b\x85\x0c🚀\n\n".encode(), ["a\u2028b\x85\x0c🚀".encode()]),
        (b"data: a\n\ndata: unfinished\n", [b"a"]),
    ],
)
def test_the_standards_rules_at_every_cut(stream, events):
    for cut in range(len(stream) + 1):
        assert decoded([stream[:cut], stream[cut:]]) == events
    assert decoded(bytes([byte]) for byte in stream) == events


def read_at_once(stream):
    events, data, kind = [], [], b""
    for line in re.split(b"\r\n|\r|\n", stream)[:-1]:
        name, value = re.fullmatch(b"([^:]*):? ?(.*)", line).groups()
        if not line:
            events += [b"\n".join(data)] if data and not kind else []
            data, kind = [], b""
        data += [value] if name == b"data" else []
        kind = value if name == b"event" else kind
    return events


PARTS = st.sampled_from([b"data: a\n\n", b"data: ", b"data", b"b", b"\n", b"\n\n", b"\r", b":", b"event: ping"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(PARTS, max_size=4).map(b"".join), max_size=6))
def test_any_reads_give_what_the_whole_stream_gives(reads):
    assert decoded([b"\n", *reads]) == read_at_once(b"".join(reads))


@pytest.mark.parametrize("read", [b"x" * 100, b"data: x\n" * 50])
def test_an_endless_event_is_an_error(monkeypatch, read):
    monkeypatch.setattr("unbraid.proxy.upstream.sse.MAX_EVENT_BYTES", 1000)
    with pytest.raises(ApiError, match="an event of more than"):
        decoded([read] * 20)

"""The short way to a chunk's bytes gives what the long way does."""

import random

import msgspec

from unbraid import CallArguments, CallEnd, CallStart, Content, OpenAIStream, Reasoning
from unbraid.wire.chat import EncodingStream

TEXTS = ["a", " b\n", '"', "é", "東京", "\ud83d", "\ude80", "\\ud83d", "\\ude80", "Zq9text"]


def random_events(chance):
    for index in range(2):
        yield from (chance.choice([Content, Reasoning])(chance.choice(TEXTS)) for _ in range(6))
        yield CallStart(index, "id", "f")
        yield from (CallArguments(index, chance.choice(TEXTS)) for _ in range(6))
        yield CallArguments(index, "}")
        yield CallEnd(index)


def test_both_ways_give_the_same_bytes():
    identity = {"model": "Zq9text", "id": "a", "created": 0, "choice": 2}
    short_ways = 0
    for seed in range(200):
        fast = EncodingStream(**identity)
        plain = OpenAIStream(**identity)
        for event in random_events(random.Random(seed)):
            chunk = fast.encoded(event)
            short_ways += chunk is not None
            chunks = [chunk] if chunk else list(map(msgspec.json.encode, fast.feed([event])))
            assert chunks == list(map(msgspec.json.encode, plain.feed([event])))
    assert short_ways > 2000

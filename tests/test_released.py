"""What was stored with an earlier release still loads. Format files are tested beside the declarations."""

import pickle

import unbraid
from tests.support import CASES, calls_of, message_of
from unbraid import CallArguments, CallEnd, CallStart, Content, Limits, Message, Problem, Reasoning, ToolCall


def test_values_that_release_0_1_pickled():
    stored = pickle.loads((CASES / "released.pickle").read_bytes())
    assert stored["message"] == Message("Hi", "Hm", [ToolCall("a", "f", "{}")], [Problem("repaired", "m", "t", 0)])
    events = [Content("a"), Reasoning("b"), CallStart(0, "a", "f"), CallArguments(0, "{}"), CallEnd(0)]
    assert (stored["events"], stored["limits"]) == (events, Limits(depth=3))
    assert [format.name for format in stored["formats"]] == ["hermes", "muse", "minimax_m3"]
    for format in stored["formats"]:
        text = unbraid.get_format(format.name).render(message_of(("f", {"s": "x"})))
        assert calls_of(unbraid.parse(text, format)) == [("f", {"s": "x"})]

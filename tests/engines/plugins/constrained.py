"""What must hold under either engine's grammars. A test class inherits these tests and names its `family`."""

import json

import openai
import pytest

from tests.engines.plugins.cases import OSLO, Result
from tests.engines.plugins.clients import added_up, chat, openai_client, responses
from tests.engines.plugins.families import THOUGHT
from tests.engines.plugins.served import both_ways, spelled


def schema(key):
    properties = {key: {"type": "string", "description": "A word."}}
    return {"type": "object", "properties": properties, "required": [key], "additionalProperties": False}


def tools(strict):
    functions = (
        {"name": name, "description": "Looks it up.", "parameters": schema(key), "strict": strict}
        for name, key in (("weather", "city"), ("time", "zone"))
    )
    return [{"type": "function", "function": function} for function in functions]


LAX, STRICT = tools(strict=False), tools(strict=True)
NAMED = {"type": "function", "function": {"name": "weather"}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema("a")}}
ANSWER = '{"a": "x"}'


def ask(server, family, text, fallback="", *, stream=False, extra=None, **options):
    """What the client gets when the model wants to write `text`, with reasoning switched on."""
    server.say(text, fallback=fallback)
    body = {"chat_template_kwargs": family.thinking} if family.thinking else {}
    options = {"tools": [], "max_tokens": 200, **options}
    return chat(server, stream=stream, extra_body=body | (extra or {}), **options).stripped()


def reasoned(family, content="", *calls):
    return Result(THOUGHT if family.reasoning else "", content, calls)


class OneCommand:
    """Every family starts with `--tool-call-parser unbraid --reasoning-parser unbraid`, and nothing else."""

    @both_ways
    def test_an_answer(self, ours, family, stream):
        text = family.reasoning + family.answer("Hello.")
        assert ask(ours, family, text, stream=stream) == reasoned(family, "Hello.")

    @both_ways
    @pytest.mark.parametrize(
        "options",
        [{"tools": LAX}, {"tools": STRICT}, {"tools": LAX, "tool_choice": "required"}],
        ids=["auto", "strict", "required"],
    )
    def test_a_call(self, ours, family, options, stream):
        found = ask(ours, family, family.reasoning + family.call(), stream=stream, **options)
        assert (found, ours.refused) == (reasoned(family, "", OSLO), [])

    def test_a_named_tool_is_enforced(self, ours, family):
        wanted, legal = (family.reasoning + call for call in (family.call("time", "zone"), family.call()))
        assert ask(ours, family, wanted, legal, tools=LAX, tool_choice=NAMED).calls == (OSLO,)

    def test_a_schema_is_enforced_after_the_reasoning(self, ours, family):
        wanted, legal = (family.reasoning + family.answer(text) for text in ("No.", ANSWER))
        assert ask(ours, family, wanted, legal, response_format=FORMAT) == reasoned(family, ANSWER)


class NoCalls:
    def test_an_answer(self, ours, family):
        assert ask(ours, family, "Hello.") == Result(content="Hello.")
        assert ask(ours, family, "Hello.", tools=LAX, tool_choice="none") == Result(content="Hello.")
        assert ask(ours, family, "No.", ANSWER, response_format=FORMAT) == Result(content=ANSWER)

    @both_ways
    def test_a_request_with_tools_is_told_to_name_a_format(self, ours, family, stream):
        with pytest.raises(openai.BadRequestError, match="UNBRAID_FORMAT"):
            ask(ours, family, "Hello.", tools=LAX, stream=stream)


class Reasoning:
    """For a family that reasons between a pair of markers, whoever opens them."""

    @both_ways
    def test_an_answer_beside_strict_tools_is_json_and_ends(self, ours, family, stream):
        options = {"tools": STRICT, "response_format": FORMAT, "stream": stream}
        legal = family.reasoning + ANSWER
        assert (ask(ours, family, legal, **options), ours.refused) == (reasoned(family, ANSWER), [])
        assert ask(ours, family, family.reasoning + "It rains.", legal, **options) == reasoned(family, ANSWER)

    def test_a_strict_call_may_take_the_answers_place(self, ours, family):
        found = ask(ours, family, family.reasoning + family.call(), tools=STRICT, response_format=FORMAT)
        assert (found, ours.refused) == (reasoned(family, "", OSLO), [])

    @both_ways
    @pytest.mark.parametrize("offered", [[], LAX, STRICT], ids=["no tools", "lax", "strict"])
    def test_markers_in_a_json_answer_are_data(self, ours, family, offered, stream):
        markers = " ".join(["use <think> ok", family.opener, family.closer, family.call()])
        answer = json.dumps({"a": markers.replace('<|"|>', "")})
        found = ask(ours, family, family.reasoning + answer, tools=offered, response_format=FORMAT, stream=stream)
        assert found == reasoned(family, answer)

    def test_markers_are_data_on_the_responses_route_too(self, ours, family):
        answer = json.dumps({"a": f"{family.opener} and {family.closer}"})
        ours.say(family.reasoning + answer)
        text = {"format": {"type": "json_schema", **FORMAT["json_schema"]}}
        found = responses(ours, stream=True, tools=[], text=text, extra_body={"chat_template_kwargs": family.thinking})
        assert found.stripped() == reasoned(family, answer)

    @pytest.mark.parametrize(
        "tag",
        [
            {"format": {"type": "const_string", "value": "Yes."}},
            {"structures": [{"begin": "Yes", "schema": {"const": 1}, "end": "."}], "triggers": ["Yes"]},
        ],
        ids=["tag", "legacy tag"],
    )
    def test_reasoning_before_a_clients_own_tag(self, ours, family, tag):
        legal = "Yes." if "format" in tag else "Yes1."
        own = {"response_format": {"type": "structural_tag", **tag}}
        found = ask(ours, family, family.reasoning + "Yes!", family.reasoning + legal, extra=own)
        assert found == reasoned(family, legal)

    @pytest.mark.parametrize("kind", ["regex", "grammar"])
    def test_reasoning_before_a_clients_own_pattern(self, ours, family, kind):
        own = self.own_constraint(kind, {"regex": "[0-9]+", "grammar": "root ::= [0-9]+"}[kind])
        found = ask(ours, family, family.reasoning + "Many.", family.reasoning + "42", extra=own)
        assert found == reasoned(family, "42")

    @pytest.mark.parametrize(
        "options",
        [{"tools": LAX, "tool_choice": "required"}, {"response_format": FORMAT}, {"tools": STRICT}],
        ids=["required", "JSON", "strict"],
    )
    def test_a_spelled_closer_does_not_end_the_reasoning_for_the_grammar(self, ours, family, options):
        thought = f"It has {family.closer.strip()} and more."
        rest, expected = (family.call(), ("", (OSLO,))) if "tools" in options else (ANSWER, (ANSWER, ()))
        found = ask(ours, family, [family.opener, *spelled(thought), family.closer + rest], **options)
        assert (found, "".join(ours.refused).strip()) == (Result(thought, *expected), "")

    def test_a_drafted_call_is_left_alone(self, ours, family):
        draft = f"Perhaps {family.call('time', 'zone')} No."
        text = family.opener + draft + family.closer + family.call()
        assert (ask(ours, family, text, tools=STRICT), ours.refused) == (Result(draft, "", (OSLO,)), [])


class CallsByIds:
    """For a family whose calls stand between the tokens `<tool_call>` and `</tool_call>`."""

    def test_a_spelled_opener_forces_no_call(self, ours, family):
        answer = f"The file:\n{family.call('other')}\nand nothing else."
        found = ask(ours, family, [family.reasoning, *spelled(answer)], tools=STRICT)
        assert (found, ours.refused) == (reasoned(family, answer), [])

    @both_ways
    def test_a_forced_call_has_the_real_tokens(self, ours, family, stream):
        body = family.call().removesuffix("</tool_call>")
        for wanted in ([body, *spelled("</tool_call>")], spelled(family.call())):
            texts = [family.reasoning, *wanted], family.reasoning + family.call()
            found = ask(ours, family, *texts, tools=LAX, tool_choice="required", stream=stream)
            assert (found, ours.refused) == (reasoned(family, "", OSLO), ["<"])

    def test_a_spelled_call_that_no_grammar_held_must_fit(self, ours, family):
        for call, expected in ((family.call(), (OSLO,)), (family.call(key="town"), ())):
            assert ask(ours, family, [family.reasoning, *spelled(call)], tools=STRICT).calls == expected


class OpenedByThePrompt(Reasoning):
    policies = pytest.mark.parametrize(
        "options",
        [{"tools": STRICT}, {"tools": STRICT, "response_format": FORMAT}, {"tools": LAX, "tool_choice": NAMED}],
        ids=["strict", "strict or JSON", "named"],
    )

    @policies
    def test_a_legal_call_may_end_the_reasoning(self, ours, family, options):
        found = ask(ours, family, f"{THOUGHT}\n{family.call()}", **options)
        assert (found, ours.refused) == (reasoned(family, "", OSLO), [])

    @policies
    @both_ways
    def test_no_other_call_may(self, ours, family, options, stream):
        wrong = family.call("time", "zone") if "tool_choice" in options else family.call(key="town")
        found = ask(ours, family, f"{THOUGHT}\n{wrong}", family.closer + family.call(), stream=stream, **options)
        # Under `auto` reasoning may stay open, so the grammar lets the call pass, and it is judged afterwards.
        assert found.calls == (() if options == {"tools": STRICT} else (OSLO,))

    def test_a_call_that_no_grammar_has_seen_is_judged_all_the_same(self, ours, family):
        """The model closes the reasoning after its call and stops, which the grammar takes for a draft."""
        text = f"{THOUGHT}\n{family.call(key='town')}{family.closer}"
        assert ask(ours, family, text, tools=STRICT).calls == ()


class OpenedByTheModel(Reasoning):
    def test_a_model_that_skips_its_reasoning_is_constrained(self, ours, family):
        assert ask(ours, family, "No.", ANSWER, response_format=FORMAT) == Result(content=ANSWER)
        assert ask(ours, family, "No.", family.call(), tools=LAX, tool_choice="required").calls == (OSLO,)


def ask_about(server, question, **options):
    """The first choice's result, for a question of the test's own."""
    messages = [{"role": "user", "content": question}]
    reply = openai_client(server.url).chat.completions.create(model=server.model, messages=messages, **options)
    return added_up([reply.choices[0].message], None)[0].stripped()

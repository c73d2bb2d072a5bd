"""Each fault is blamed on the server under its own check, and no weak model's miss is."""

import itertools
import json

import pytest

from tests.doctor.scripted import calling, having, no_parser, parsing, question_of, right_answer, writing
from tests.proxy.rig import CHATML
from unbraid import Message
from unbraid.doctor import probes

WITH_CALLS = {"one_call", "parallel_calls", "non_ascii", "typed_arguments", "long_file"}
FORCED = {"tool_choice_required", "tool_choice_named"}


def calls_of(choice):
    return choice["message"].get("tool_calls", [])


def each_call(change):
    return lambda choice, request: [change(call) for call in calls_of(choice)]


def arguments(change):
    return each_call(lambda call: call["function"].update(arguments=change(call["function"]["arguments"])))


def each_piece(change):
    return lambda choices: [change(piece) for choice in choices for piece in choice["delta"].get("tool_calls", [])]


def finish_reason(old, new):
    return lambda choice, request: choice.update(finish_reason=new) if choice["finish_reason"] == old else None


def only_streamed(edit):
    return lambda choice, request: request.get("stream") and edit(choice, request)


def test_a_healthy_endpoint_passes(endpoint):
    endpoint.template = CHATML
    checks = endpoint.checks()
    assert having("pass", checks) == set(checks)
    assert all(set(check) == {"name", "verdict", "detail"} for check in checks.values())
    assert "it streams" in checks["long_file"]["detail"]


@pytest.mark.parametrize("format", ["hermes", "qwen3_coder", "mistral", "llama3_json", "openai", "deepseek_v4"])
def test_a_leak_names_its_format_and_the_line_to_run(endpoint, format):
    endpoint.model, endpoint.parser = writing(format), no_parser
    endpoint.cards = [{"id": "served", "root": "org/a model", "owned_by": "vllm"}]
    checks = endpoint.checks()
    assert having("server", checks) >= WITH_CALLS
    assert f"in the format {format}" in checks["one_call"]["detail"]
    flags, plugin, mend = checks["one_call"]["remedy"].splitlines()
    assert flags.endswith(f": vllm serve 'org/a model' --enable-auto-tool-choice --tool-call-parser {format}")
    assert "--tool-call-parser unbraid" in plugin
    assert mend.endswith(f": unbraid serve --upstream {endpoint.url} --mend")


@pytest.mark.parametrize(
    ("format", "leak"),
    [
        ("gemma4", "call:get_weather{city:Paris}"),
        ("kimi_k2", 'I will look.functions.get_weather:0{"city": "Paris"}'),
    ],
)
def test_a_leak_without_its_special_tokens_names_its_format_too(endpoint, format, leak):
    endpoint.model, endpoint.parser = lambda asked: leak, no_parser
    check = endpoint.checks()["one_call"]
    assert (check["verdict"], f"in the format {format} " in check["detail"]) == ("server", True)
    assert f"--tool-call-parser {format}" in check["remedy"]


def test_where_two_formats_leave_the_same_text_neither_is_prescribed(endpoint):
    endpoint.model, endpoint.parser = lambda asked: 'get_weather{"city": "Paris"}', no_parser
    check = endpoint.checks()["one_call"]
    assert (check["verdict"], "deepseek_v31 or mistral" in check["detail"]) == ("server", True)
    assert "--tool-call-parser" not in check["remedy"]
    assert "--tool-call-parser mistral" in endpoint.checks("--format", "mistral")["one_call"]["remedy"]


def in_reasoning(text, request, reason):
    message = parsing("hermes")(text, request, reason)
    return {"content": "", "reasoning_content": f"I will call it.\n{text}"} if "tool_calls" in message else message


def without_reasoning_parser(choice, request):
    message = choice["message"]
    message["content"] = f"<think>{message.pop('reasoning_content', 'Hm.')}</think>{message['content'] or ''}"


@pytest.mark.parametrize(
    ("owner", "line"),
    [
        ("vllm", "Add to vLLM's flags: --reasoning-parser qwen3"),
        (
            "sglang",
            "python -m sglang.launch_server --model-path m --tool-call-parser unbraid --reasoning-parser unbraid",
        ),
        ("llamacpp", "Let unbraid parse in its place: unbraid serve --upstream http"),
        ("a host", "If it is SGLang, start it with: --reasoning-parser qwen3"),
    ],
)
def test_a_remedy_is_for_the_server_at_hand(endpoint, owner, line):
    endpoint.cards, endpoint.edit = [{"id": "m", "owned_by": owner}], without_reasoning_parser
    assert line in endpoint.checks()["reasoning"]["remedy"]


def test_a_model_that_seldom_reasons_is_not_given_a_parser_that_expects_it(endpoint):
    endpoint.cards, endpoint.parser = [{"id": "m", "owned_by": "vllm"}], no_parser
    assert "qwen3" not in endpoint.checks()["reasoning"]["remedy"]


def all_reasoning(choice, request):
    choice["message"].update(reasoning_content=choice["message"]["content"], content=None)


def closing_a_cut_call(reason):
    def edit(choice, request):
        if choice["finish_reason"] == "length":
            message = calling(("write_file", {"path": "page.py", "content": probes.FILE[:90]})).to_openai()
            message["tool_calls"][0]["id"] = "a"
            choice.update(message=message, finish_reason=reason)

    return edit


def with_stop_token(choice, request):
    if choice["finish_reason"] == "stop":
        choice["message"]["content"] += "<|im_end|>"


def ignoring_tool_choice(request):
    unforced = {name: value for name, value in request.items() if name != "tool_choice"}
    return "Hello, Paris." if question_of(request) == probes.REQUIRED.question else writing("hermes")(unforced)


def refusing(is_refused, status=400):
    return lambda path, request: request and is_refused(request) and (status, {"error": {"message": "No."}})


def sending_back(text):
    error = {"error": {"code": "tool_use_failed", "message": "Failed to call a function.", "failed_generation": text}}
    return lambda path, request: "chat" in path and question_of(request) == probes.TYPED.question and (400, error)


FAULTS = {
    "a sound call refused": (
        {"intercept": sending_back(writing("hermes")(probes.TYPED.question))},
        {"typed_arguments"},
    ),
    "no JSON": ({"edit": arguments(lambda text: text[:-1])}, WITH_CALLS | FORCED),
    "encoded twice": ({"edit": arguments(json.dumps)}, WITH_CALLS | FORCED),
    "an object": ({"edit": arguments(json.loads)}, {"reply_shape"}),
    "markup in a name": (
        {"edit": each_call(lambda call: call["function"].update(name=call["function"]["name"] + "<|channel|>json"))},
        WITH_CALLS | FORCED,
    ),
    "latin-1": ({"edit": arguments(lambda text: text.encode().decode("latin-1"))}, {"non_ascii"}),
    "split characters": (
        {"edit": only_streamed(arguments(lambda text: text.replace("🌞", "\ufffd\ufffd")))},
        {"non_ascii", "streamed_and_whole"},
    ),
    "a stream loses spaces": (
        {"edit": only_streamed(arguments(lambda text: text.replace("    ", " ")))},
        {"streamed_and_whole"},
    ),
    "calls in reasoning": ({"parser": in_reasoning}, WITH_CALLS | FORCED),
    "calls dropped": ({"edit": lambda choice, _: choice["message"].pop("tool_calls", 0)}, WITH_CALLS | FORCED),
    "reasoning in the answer": ({"edit": without_reasoning_parser}, {"reasoning"}),
    "the answer in reasoning": ({"edit": all_reasoning}, {"reasoning"}),
    "the answer in reasoning, streamed": ({"edit": only_streamed(all_reasoning)}, {"reasoning", "streamed_and_whole"}),
    "a stop token": ({"edit": with_stop_token}, {"stray_markup"}),
    "a cut call closed": ({"edit": closing_a_cut_call("tool_calls")}, {"cut_call"}),
    "a cut call closed, with length": ({"edit": closing_a_cut_call("length")}, {"cut_call"}),
    "a cut called a stop": ({"edit": finish_reason("length", "stop")}, {"cut_call"}),
    "tool_choice ignored": ({"model": ignoring_tool_choice}, FORCED | {"tool_choice_none"}),
    "results refused": ({"intercept": refusing(lambda request: len(request["messages"]) > 1, 500)}, {"tool_result"}),
    "no ids": ({"edit": each_call(lambda call: call.pop("id"))}, {"ids"}),
    "one id": ({"edit": each_call(lambda call: call.update(id="call_0"))}, {"ids"}),
    "new ids": ({"edit_chunks": each_piece(lambda piece: piece.update(id=str(id(piece))))}, {"ids"}),
    "no indexes": ({"edit_chunks": each_piece(lambda piece: piece.pop("index"))}, {"indexes"}),
    "one index": ({"edit_chunks": each_piece(lambda piece: piece.update(index=0))}, {"indexes"}),
    "from 1": ({"edit_chunks": each_piece(lambda piece: piece.update(index=piece["index"] + 1))}, {"indexes"}),
    "calls with stop": ({"edit": finish_reason("tool_calls", "stop")}, {"finish_reasons"}),
    "no finish reason": ({"edit_chunks": list.pop}, {"finish_reasons"}),
    "an early finish reason": ({"edit_chunks": lambda choices: choices.insert(1, choices.pop())}, {"finish_reasons"}),
    "a chunk of another shape": ({"edit_chunks": lambda choices: choices.insert(1, 7)}, {"reply_shape"}),
}


@pytest.mark.parametrize(("stages", "blamed"), FAULTS.values(), ids=list(FAULTS))
def test_a_fault_is_found_under_its_own_checks(endpoint, stages, blamed):
    vars(endpoint).update(stages)
    checks = endpoint.checks()
    assert having("server", checks) == blamed
    assert all(checks[name]["remedy"] for name in blamed)


def changing(change):
    """A model that writes the right output, but for this change."""
    return lambda asked: change(writing("hermes")(asked))


def passing_broken_calls_as_text(text, request, reason):
    try:
        for call in text.split("<tool_call>")[1:]:
            json.loads(call.partition("</tool_call>")[0])
    except ValueError:
        return no_parser(text, request, reason)
    return parsing("hermes")(text, request, reason)


def sometimes_without_tags(asked):
    text = writing("hermes")(asked)
    return text.removeprefix("<tool_call>").removesuffix("</tool_call>") if "save_note" in text else text


def passing_bare_calls_as_text(text, request, reason):
    return (no_parser if text.lstrip().startswith("{") else parsing("hermes"))(text, request, reason)


def varying():
    cities = itertools.cycle(["Paris", "Rouen"])
    return changing(lambda text: text.replace("Paris", next(cities)))


WEAK_MODELS = {
    "only talks": {"model": lambda asked: "It is probably sunny."},
    "says nothing": {"model": lambda asked: ""},
    "talks about markup": {"model": lambda asked: "I would write `<tool_call>` and then the name."},
    "other values": {"model": changing(lambda text: text.replace("Paris", "Rome").replace("escape", "quote"))},
    "other types": {
        "model": changing(lambda text: text.replace('"90210"', "90210")),
        "edit": arguments(lambda text: text.replace('"90210"', "90210")),
    },
    "other tools": {"model": changing(lambda text: text.replace("get_", "find_"))},
    "half a character": {"model": changing(lambda text: text.replace("🌞", "\ufffd"))},
    "a short file": {"model": changing(lambda text: text.replace(json.dumps(probes.FILE), '"import re"'))},
    "broken JSON": {"model": changing(lambda text: text.replace("}}", ",}}")), "parser": passing_broken_calls_as_text},
    "forgets its tags": {"model": sometimes_without_tags, "parser": passing_bare_calls_as_text},
    "wraps its arguments": {
        "model": changing(lambda text: text.replace('ments": ', 'ments": {"arguments": ').replace("}\n<", "}}\n<")),
        "edit": arguments(lambda text: f'{{"arguments": {text}}}'),
    },
    "makes up tags": {"model": changing(lambda text: text.replace("think>", "thinking>"))},
    "a closer too many": {
        "model": changing(lambda text: text.replace("51.\n</think>\n\n51", "</think>51</tool_call>"))
    },
    "a broken call refused": {"intercept": sending_back('<function=place_order{"item": "lamp"</function>')},
    "a prefix on a name": {
        "model": changing(lambda text: text.replace("get_weather", "functions.get_weather")),
        "edit": each_call(lambda call: call["function"].update(name="functions.get_weather")),
    },
    "varies": {"model": varying()},
}


@pytest.mark.parametrize("stages", WEAK_MODELS.values(), ids=list(WEAK_MODELS))
def test_a_weak_model_is_never_the_servers_fault(endpoint, stages):
    vars(endpoint).update(stages, template=CHATML)
    checks = endpoint.checks()
    assert having("server", checks) == set()
    assert having("model", checks)


@pytest.mark.parametrize("template", [None, CHATML])
def test_bare_json_is_the_models_unless_the_raw_route_has_the_tags(endpoint, template):
    def without_tags(text):
        return text.replace("<tool_call>", "").replace("</tool_call>", "")

    endpoint.model, endpoint.template = changing(without_tags), template
    endpoint.parser = lambda text, *rest: (no_parser if "{" in text else parsing("hermes"))(without_tags(text), *rest)
    checks = endpoint.checks()
    assert (having("server", checks), "--mend" in checks["one_call"]["remedy"]) == (set(), True)
    endpoint.model = writing("hermes")
    assert having("server", endpoint.checks()) == ({"raw_route"} if template else set())


def test_a_model_that_never_ends_needs_more_tokens(endpoint):
    endpoint.model = lambda asked: "<think>" + "Hm. " * 100
    checks = endpoint.checks("--max-tokens", "50")
    assert not having("server", checks) | having("model", checks)
    assert "--max-tokens" in checks["one_call"]["remedy"]


def test_the_cut_falls_in_the_call_after_long_reasoning(endpoint):
    def model(asked):
        answer = right_answer(asked)
        return Message(answer.content, "Let me see. " * 100, answer.tool_calls)

    endpoint.model, endpoint.edit = writing("hermes", model), closing_a_cut_call("tool_calls")
    assert having("server", endpoint.checks()) == {"cut_call"}
    cut = min(
        (request for path, request in endpoint.requests if "chat" in path and "tools" in request),
        key=lambda r: r["max_tokens"],
    )
    assert "import re" in endpoint.model(cut)[: 4 * cut["max_tokens"]]


def test_a_file_that_does_not_stream_is_told_and_is_no_fault(endpoint):
    def join(choices):
        pieces = [piece for choice in choices for piece in choice["delta"].get("tool_calls", [])]
        if pieces and pieces[0]["function"]["name"] == "write_file":
            pieces[0]["function"]["arguments"] = "".join(piece["function"].pop("arguments") for piece in pieces[1:])

    endpoint.edit_chunks = join
    check = endpoint.checks()["long_file"]
    assert (check["verdict"], "does not stream" in check["detail"]) == ("pass", True)


@pytest.mark.parametrize(
    "edit",
    [
        lambda choice, _: calls_of(choice)[1:] and calls_of(choice).pop(),
        arguments(lambda text: text.replace('"90210"', "90210")),
    ],
    ids=["a second call lost", "a type changed"],
)
def test_only_the_raw_route_proves_what_a_model_could_have_done(endpoint, edit):
    endpoint.edit = edit
    assert having("server", endpoint.checks()) == set()
    endpoint.template = CHATML
    assert having("server", endpoint.checks()) == {"raw_route"}


def test_a_template_that_hides_the_tools(endpoint):
    endpoint.template, endpoint.model = "{{ messages[0].content }}", lambda asked: "I have no tools."
    checks = endpoint.checks()
    assert having("server", checks) == {"raw_route"}
    assert "chat template" in checks["raw_route"]["remedy"]


def test_a_template_that_hides_results(endpoint):
    endpoint.template = "{{ tools }}{{ messages[0].content }}"
    endpoint.model = changing(lambda text: text.replace(probes.FORECAST, "no news"))
    checks = endpoint.checks()
    assert (having("server", checks), having("model", checks)) == ({"raw_route"}, {"tool_result"})


def test_a_prompt_too_short_for_its_tools_is_pointed_out(endpoint):
    endpoint.model, endpoint.count_prompt = lambda asked: "I have no tools.", lambda asked: len(question_of(asked)) // 4
    check = endpoint.checks()["one_call"]
    assert (check["verdict"], "the tools may not have reached it" in check["detail"]) == ("model", True)

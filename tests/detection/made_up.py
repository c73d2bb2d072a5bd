"""Small chat templates for shapes that no template in trl has."""

JSON_CALL = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
HERMES_CALL = f"<tool_call>\n{JSON_CALL}\n</tool_call>"
RAW_VALUE = "{{ v if v is string else v | tojson }}"
OPEN_TURN = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def each_argument(text, between=""):
    """`text` for every key `k` and value `v`."""
    return f"{{% for k, v in f.arguments.items() %}}{{{{ '' if loop.first else {between!r} }}}}{text}{{% endfor %}}"


def chat_template(
    call=HERMES_CALL,
    between="\n",
    before="",
    after="",
    *,
    thought=("", ""),
    answer=("", ""),
    stop="<|im_end|>",
    check="",
    ending=OPEN_TURN,
):
    """ChatML, with `call` written for every call `c` and its function `f`. `check` is run for every message `m`."""
    reasoning = _text(thought[0]) + "{{ m.reasoning_content }}" + _text(thought[1]) if thought[0] else ""
    return (
        "{% for m in messages %}" + check + "<|im_start|>{{ m.role }}\n"
        "{% if m.role != 'assistant' %}{{ m.content }}<|im_end|>\n{% else %}"
        "{% if m.reasoning_content %}" + reasoning + "{% endif %}"
        "{% if m.content %}" + _text(answer[0]) + "{{ m.content }}" + _text(answer[1]) + "{% endif %}"
        "{% if m.tool_calls %}" + _text(before) + "{% for c in m.tool_calls %}{% set f = c.function %}"
        "{% if not loop.first %}" + _text(between) + "{% endif %}" + call + "{% endfor %}"
        + _text(after) + "{% endif %}" + _text(stop + "\n") + "{% endif %}{% endfor %}" + ending
    )  # fmt: skip


def _text(text):
    return f"{{{{ {text!r} }}}}"

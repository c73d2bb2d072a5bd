"""Pieces that several vendors' formats have in common."""

from unbraid.declaration import JsonCall, NamedCall, Tagged, Tags

THINK = Tags("<think>\n", "\n</think>\n\n")
TIGHT_THINK = Tags("<think>", "</think>")
LIST = Tags("[", "]")
CHATML_STOP = ("<|im_end|>", "<|endoftext|>")
HERMES_CALL = JsonCall("<tool_call>\n", "\n</tool_call>")


def attribute_open(before: str) -> tuple[str, ...]:
    """The start of an attribute's value, which models put in either kind of quotes or in none."""
    return f'{before}"', f"{before}'", before


def attribute_end(layout: str = "") -> tuple[str, ...]:
    """The end of such a value, and of its tag."""
    return f'">{layout}', f"'>{layout}", f">{layout}"


def invoke(namespace: str = "", *, line: str = "\n", padding: str = "") -> NamedCall:
    """`<invoke name="f"><parameter name="s">x</parameter></invoke>`, with `line` after each element."""
    return NamedCall(
        open=attribute_open(f"<{namespace}invoke name="),
        name_end=attribute_end(line),
        arguments=Tagged(
            attribute_open(f"<{namespace}parameter name="),
            attribute_end(padding),
            f"{padding}</{namespace}parameter>{line}",
        ),
        close=f"</{namespace}invoke>",
    )


def key_value(key: str = "arg_key", value: str = "arg_value", *, line: str = "") -> Tagged:
    """`<arg_key>s</arg_key><arg_value>x</arg_value>`, with `line` after each element."""
    return Tagged(f"<{key}>", f"</{key}>{line}<{value}>", f"</{value}>{line}")

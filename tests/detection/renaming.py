"""Give a template's markers random names and shapes, as the next vendor will."""

import random
import re
import string

_SHAPES = [("<{}>", "</{}>"), ("<|{}|>", "<|/{}|>"), ("[{}]", "[/{}]"), ("⟦{}⟧", "⟦/{}⟧"), ("<<{}>>", "<</{}>>")]
_WHOLE_MARKER = re.compile(
    r"<(/?)(tool_call|think|arg_key|arg_value|function_calls|assistant|user)>"
    r"|\[(/?)(TOOL_CALLS|ARGS|THINK|INST)\]"
    r"|<(?:[|｜][\w▁]+[|｜]|\|\w+|\w+\|)>"
)
# Parts of markers that hold a name, or that a template puts together itself.
_PART = re.compile(r"(?:(?<=<)|(?<=</))(?:function|parameter)(?=[=>])|DSML|atem(?=:)")


def renamed(source, seed):
    chance = random.Random(seed)
    shape = chance.choice(_SHAPES)
    words = {}

    def word(old):
        return words.setdefault(old, "".join(chance.choices(string.ascii_lowercase, k=chance.randint(4, 12))))

    def marker(old):
        return shape[bool(old[1] or old[3])].format(word(old[2] or old[4] or old[0]))

    return _PART.sub(lambda old: word(old[0]), _WHOLE_MARKER.sub(marker, source))

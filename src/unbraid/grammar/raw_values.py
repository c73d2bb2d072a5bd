"""Values that only the markup around them delimits, and whose text alone may have to show their type."""

from unbraid.grammar.rules.expressions import Expression, sequence
from unbraid.grammar.schema.quoting import Quoting
from unbraid.grammar.schema.shapes import Conjunction, Shape
from unbraid.grammar.schema.strings import string
from unbraid.grammar.schema.values import (
    Values,
)

# For each type: the characters that its values begin with, and the beginnings that show such a text to be none.
_NO_LITERAL = r"""[^-+.\s\d"'(){}\[\]tfnTFN]"""
_NUMBERS = (r"\-\d", r"[-\d][-+.eE\d\s]*[^-+.eE\d\s]|\d+-|\d+\.\d+\.")
_LOOKS = {
    "array": (r"\[(", rf"[\[(]{_NO_LITERAL}"),
    "object": ("{", rf"\{{{_NO_LITERAL}"),
    "integer": _NUMBERS,
    "number": _NUMBERS,
}


def raw_values(schema: Conjunction, text: Quoting, others: Values, *, flagged: bool) -> dict[Shape, Expression]:
    """Each of a schema's types, between the delimiters of `text`."""
    grammar = others.grammar
    shapes = schema.shapes()
    unlike_others = None if flagged else _unlike([shape.type for shape in shapes if shape.is_narrowed()])
    return {
        shape: string(grammar, text, shape, unlike_others)
        if shape.type == "string"
        else sequence(text.open, others.shaped(shape), grammar.named("value-close", text.close))
        for shape in shapes
    }


def _unlike(types: list[str]) -> str | None:
    """A pattern for text that reads as none of these types.

    Unless a flag gives the type, the parser reads text as another of the schema's types if it can. So where that type
    has rules, a string must not look like it: any list would pass for a string, and come out a list.
    """
    looks = dict(_LOOKS[name] for name in types if name in _LOOKS)
    return rf"^\s*$|^\s*([^\s{''.join(looks)}]|{'|'.join(looks.values())})" if looks else None

"""From the text of one schema to its rules, or to the reason why it has none."""

import json
from collections.abc import Callable

from unbraid.grammar.rules.budget import Budget, TooCostlyError
from unbraid.grammar.rules.expressions import Expression
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.document import Document
from unbraid.grammar.schema.shapes import Conjunction
from unbraid.grammar.schema.validity import check_schema


def rules_for(grammar: Grammar, schema: str, build: Callable[[Conjunction], list[Expression]]) -> list[Expression]:
    """What `build` makes of a schema, with `NEVER` for whatever no text matches.

    A `ValueError` leaves the grammar as it was. It says what is wrong, as a sentence that lacks its subject.
    """
    try:
        with grammar.attempt():
            root = _checked(schema, grammar.budget)
            built = build(Conjunction(Document(root, grammar.budget), root))
    except TooCostlyError as error:
        raise ValueError(f"is too complex: {error}") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    return [grammar.settled(expression) for expression in built]


def _checked(schema: str, budget: Budget) -> object:
    root = json.loads(schema)
    try:
        check_schema(root, budget)
    except ValueError as error:
        raise ValueError(f"is invalid: {error}") from None
    return root

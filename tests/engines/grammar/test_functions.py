"""Python functions as tools, read by the real transformers."""

import pytest
from transformers.utils import get_json_schema

import unbraid
from tests.grammar.samples import message


def ship(zip: str, kg: float = 1.0):
    """Ship a parcel.

    Args:
        zip: Where it goes.
        kg: Its weight.
    """


class Depot:
    def store(self, shelf: str):
        """Store a parcel.

        Args:
            shelf: Where it goes.
        """


def test_functions_and_methods_type_their_arguments():
    sample = message(("ship", {"zip": "10115", "kg": 2.5}), ("store", {"shelf": "7"}))
    parsed = unbraid.parse(unbraid.get_format("glm47").render(sample), "glm47", tools=[ship, Depot().store])
    assert [call.arguments for call in parsed.tool_calls] == [call.arguments for call in sample.tool_calls]
    assert parsed.problems == []


def test_a_function_has_the_grammar_of_its_schema():
    assert unbraid.structural_tag("hermes", [ship]) == unbraid.structural_tag("hermes", [get_json_schema(ship)])


def test_a_function_that_transformers_cannot_read_is_named():
    def undocumented(zip: str): ...

    with pytest.raises(ValueError, match=r"the tool 'undocumented' cannot be found: .*no docstring"):
        unbraid.Parser("hermes", tools=[undocumented])

"""Vendors' templates as the judge of the built-in formats."""

import pytest

import unbraid
from tests.detection import round_trip, vendors


@pytest.mark.parametrize("name", vendors.FORMAT_OF)
def test_generated_messages_parse_back(name):
    format = unbraid.get_format(vendors.FORMAT_OF[name])
    round_trip.check(vendors.template(name), format, seed=name, messages=20, **vendors.limits(name))


@pytest.mark.parametrize("name", vendors.UNESCAPED)
def test_templates_excused_from_escapes_do_lose_information(name):
    quote = '"' if "vl" in name else "'"
    one_argument = [("f", {"a": f"x{quote}, b={quote}y"})]
    two_arguments = [("f", {"a": "x", "b": "y"})]
    template = vendors.template(name)
    assert round_trip.write(template, one_argument)[1] == round_trip.write(template, two_arguments)[1]


@pytest.mark.parametrize("name", vendors.ENDS_TURN_EARLY)
def test_templates_excused_from_a_third_call_do_end_the_turn(name):
    _, output = round_trip.write(vendors.template(name), [("f", {}), ("g", {}), ("third", {})])
    assert output.index("<｜end▁of▁sentence｜>") < output.index("third")


@pytest.mark.parametrize("name", vendors.WITHOUT_CALLS)
def test_the_table_leaves_out_no_template_that_writes_calls(name):
    assert not vendors.template(name).history.renders_calls


def test_the_table_covers_the_pinned_release():
    assert (len(vendors.FORMAT_OF), len(vendors.WITHOUT_CALLS)) == (147, 55)


def test_exactly_these_formats_claim_a_template():
    claimed = {name for name in unbraid.list_formats() if "template" in unbraid.get_format(name).verified}
    assert claimed == set(vendors.FORMAT_OF.values())

"""Detection of the built-in formats in vendors' templates."""

import pytest

import unbraid
from tests.detection import round_trip, vendors


@pytest.mark.parametrize("name", vendors.FORMAT_OF)
def test_every_template_with_calls_is_detected(name):
    template = vendors.template(name)
    format = unbraid.detect(template)
    assert format == unbraid.get_format(vendors.FORMAT_OF[name])
    round_trip.check(template, format, seed=f"detected {name}", messages=3, **vendors.limits(name))


@pytest.mark.parametrize("name", vendors.WITHOUT_CALLS)
def test_every_template_without_calls_is_refused(name):
    with pytest.raises(ValueError, match=r"renders no tool calls.*Name a format") as refusal:
        unbraid.detect(vendors.template(name))
    reasons = name.startswith(("olmo3_think", "lfm2_v3"))
    assert ("reasoning between <think> and </think>" in str(refusal.value)) == reasons

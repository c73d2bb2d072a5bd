import pytest

from tests import conformance


@pytest.mark.parametrize("observe", [conformance.collected, conformance.from_the_wire])
@pytest.mark.parametrize("fixture", conformance.FIXTURES, ids=lambda fixture: fixture.id)
def test_fixture_is_a_strict_pass_unless_documented(fixture, observe):
    failures = conformance.failures(fixture, observe)
    if fixture.id in conformance.KNOWN_DIFFERENCES:
        assert {row.check for row in failures} in ({"expected_match"}, {"expected_error"})
    else:
        assert not failures


def test_every_fixture_is_run():
    assert len(conformance.FIXTURES) == 469

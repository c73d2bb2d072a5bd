"""Drafts, for vendors' templates whose markers have been renamed."""

import pytest

import unbraid
from tests.detection import renaming, round_trip, vendors
from unbraid.templates.template import ChatTemplate

_MESSAGES = ("openai", "muse", "inkling")


@pytest.mark.parametrize("name", vendors.FORMAT_OF)
def test_a_renamed_template_is_drafted_or_refused(name):
    template = ChatTemplate(renaming.renamed(vendors.source(name), seed=name))
    original = vendors.FORMAT_OF[name]
    if original in _MESSAGES or name in vendors.UNESCAPED:
        cause = "several messages" if original in _MESSAGES else "does not escape its strings"
        with pytest.raises(ValueError, match=f"no known format fits.*{cause}.*Name a format"):
            unbraid.detect(template)
        return

    format = unbraid.detect(template)

    # Llama's calls have no marker to rename, so it stays known, with the new stop token.
    assert (format.name, format.draft) == (("llama3_json", False) if original == "llama3_json" else ("draft", True))
    round_trip.check(
        template, unbraid.Format.from_json(format.to_json()), seed=name, messages=8, **vendors.limits(name)
    )

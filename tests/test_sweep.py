"""A small, seeded part of the sweep over real text."""

import pytest

from tests.sweep import MARKUP, corpus, sweep


@pytest.fixture(scope="module")
def texts():
    return corpus()


@pytest.mark.parametrize("format", MARKUP)
def test_real_text_gives_no_wrong_call_and_seldom_loses_one(format, texts):
    counts = sweep(format, *texts, files_each=6, fragments_each=50)
    assert {verdict for _, verdict in counts} <= {"exact", "lost"}, counts
    assert counts["file", "lost"] == 0 and counts["fragment", "lost"] <= 5, counts


def test_the_environment_has_text_to_sweep(texts):
    counts = sweep("qwen3_coder", *texts, files_each=6, fragments_each=1)
    assert counts["file", "exact"] == 6 and counts["stopped", "exact"] > 5

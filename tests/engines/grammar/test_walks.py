"""Grammar and parser agree: whatever the token masks allow under `required` is read as whole, valid calls."""

import pytest

import unbraid
from tests.engines.grammar.matching import Walker
from tests.engines.grammar.walks import WALKS, check_walk, requests
from tests.grammar.samples import FORMATS


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_every_walk_parses_into_valid_calls(format):
    for tools, prompt, parallel in requests(format):
        tag = unbraid.structural_tag(format, tools, tool_choice="required", prompt=prompt, parallel_tool_calls=parallel)
        walker = Walker(format, tools, tag)
        for seed in range(WALKS // 2):
            check_walk(format, tools, prompt, parallel, walker.walk(f"{format.name} {parallel} {seed}"))

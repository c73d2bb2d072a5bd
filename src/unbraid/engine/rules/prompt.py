"""The part of a prompt that the output continues."""

import re
from typing import Final

from unbraid.declaration import Format
from unbraid.declaration.markers import WHITESPACE, any_of, stripped_spellings
from unbraid.declaration.properties import markup_of

LONGEST_TAIL: Final = 16_384

# One format serves many chat templates, so any special token that is not its own markup ends an earlier turn.
_SPECIAL_TOKEN: Final = r"<[|｜][^<>\s]{1,64}[|｜]>"
_PLAIN_TURNS: Final = r"\[/INST\]|<start_of_turn>|(?<![^\n])(?:#+ )?(?:Assistant|ASSISTANT|Response):"
_ROLE: Final = r"(?:assistant|model)?"


class PromptPatterns:
    def __init__(self, format: Format) -> None:
        messages = format.messages
        own_tokens = set(re.findall(_SPECIAL_TOKEN, "\n".join(markup_of(format))))
        foreign_token = f"(?!{any_of(own_tokens)}){_SPECIAL_TOKEN}"
        turns = stripped_spellings(format.turn, format.stop, *((messages.start, messages.end) if messages else ()))
        boundary = f"(?:{any_of(turns)}|(?:{foreign_token}|{_PLAIN_TURNS}){_ROLE})[{WHITESPACE}]*"
        reasoning = stripped_spellings(*(marker for pair in format.reasoning for marker in (pair.open, pair.close)))
        self._boundary = re.compile(boundary)
        self._last_boundary = re.compile(f"(?s:.*){boundary}")
        self._final_reasoning_marker = re.compile(rf"(?s:.*)({any_of(reasoning)})[{WHITESPACE}]*\Z")

    def current_turn(self, prompt: str) -> str:
        start = max(len(prompt) - LONGEST_TAIL, 0)
        last_tag = prompt.rfind("<", start)
        if last_tag >= 0 and self._boundary.fullmatch(prompt, last_tag):
            return ""
        boundary = self._last_boundary.match(prompt, start)
        if boundary:
            return prompt[boundary.end() :]
        # With no boundary in sight the text may be anyone's, but a final reasoning marker speaks for itself.
        marker = self._final_reasoning_marker.match(prompt, start)
        return prompt[marker.start(1) if marker else start :]

"""The part of a prompt that the output continues."""

import re

import msgspec

from unbraid.declaration import Format
from unbraid.engine.stops import WHITESPACE, any_of, cores

LONGEST_TAIL = 16_384

# One format serves many chat templates, so any special token that is not its own markup ends an earlier turn.
_SPECIAL_TOKEN = r"<[|｜][^<>\s]{1,64}[|｜]>"
_PLAIN_TURNS = r"\[/INST\]|<start_of_turn>|(?<![^\n])(?:#+ )?(?:Assistant|ASSISTANT|Response):"
_ROLE = r"(?:assistant|model)?"


def current_turn(format: Format, prompt: str) -> str:
    """What the prompt has already written of the model's turn: open reasoning, or a prefilled answer or call."""
    cache = format.__dict__
    boundary, last_boundary, final_marker = cache.get("_prompt") or cache.setdefault("_prompt", _patterns(format))
    start = len(prompt) - LONGEST_TAIL if len(prompt) > LONGEST_TAIL else 0
    if (last_tag := prompt.rfind("<", start)) >= 0 and boundary.fullmatch(prompt, last_tag):
        return ""
    if found := last_boundary.match(prompt, start):
        start = found.end()
    turn = prompt[start:]
    # With no boundary in sight the text may be anyone's, but a final reasoning marker speaks for itself.
    found = None if found else final_marker.match(turn)
    return turn[found.start(1) :] if found else turn


def _patterns(format: Format) -> tuple[re.Pattern[str], ...]:
    markup = msgspec.json.encode([format.calls, format.section, format.reasoning, format.answer, format.messages])
    own_tokens = set(re.findall(_SPECIAL_TOKEN, markup.decode().replace('\\"', '"')))
    turns = cores(format.turn, format.stop, *((format.messages.start, format.messages.end) if format.messages else ()))
    foreign_token = f"(?!{any_of(own_tokens)}){_SPECIAL_TOKEN}"
    boundary = f"(?:{any_of(turns)}|(?:{foreign_token}|{_PLAIN_TURNS}){_ROLE})[{WHITESPACE}]*"
    reasoning = any_of(cores(*(marker for pair in format.reasoning for marker in (pair.open, pair.close))))
    return tuple(map(re.compile, (boundary, f"(?s:.*){boundary}", rf"(?s:.*)({reasoning})[{WHITESPACE}]*\Z")))

"""Speed code for `containers`: shortcuts for what has come whole, and a fast path through any object or list."""

import functools
import re
from typing import Final

from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.fast_paths import MarkupPath, Transition
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.scanning.usual_markup import UsualMarkup
from unbraid.engine.syntax.containers import ContainerReader, Wanted
from unbraid.engine.syntax.literals import IN_WORD, NUMBER, Literals, String

# A state knows only a few of the innermost levels, and may open only a few more, so that there are few states.
_KNOWN_LEVELS: Final = 3
_LEVELS_OF_A_STATE: Final = 6
_LONGEST_COMMA: Final = 40
_LONGEST_TRANSITION: Final = 20  # A longer text will not be remembered, so the real reader may as well have it.
_LEAST_FOR_A_LEAP: Final = 48

# A whole word in the first group, or else a short one that may go on.
_WORD: Final = re.compile(rf"(true|false|null|{NUMBER})(?=[^{IN_WORD}])|[{IN_WORD}]{{1,32}}\Z")
_NUMBER: Final = re.compile(rf"({NUMBER})(?=[^{IN_WORD}])|[-0-9][{IN_WORD}]{{0,31}}\Z")
_JUST_OPENED: Final = re.compile(r'\{"?\Z')


class FastContainerReader(ContainerReader):
    def read_from_brace(self) -> Steps[None]:
        if self.scan.available() <= 2 and self.scan.match(_JUST_OPENED) and self.scan.is_open():
            yield from self.wait()  # There is nothing to send yet, so the fast path may as well have all of it.
        yield from self.read()

    def read_after(self, markup: UsualMarkup) -> Steps[bool]:
        """Read some markup, and the value after it. `False` if the markup is not as usual."""
        scan = self.scan
        reached = None
        if scan.may_become(markup):
            scan.send_json_to(self.out)
            yield _shared_approach(markup, self.literals, min(self.depth, _LEVELS_OF_A_STATE))
            reached = scan.resumed_at
        if isinstance(reached, ValueState):
            self.resume(reached, outer=0)
        elif (yield from scan.usual(markup)) is None:
            return False
        yield from self.read()
        return True

    def begin_key(self, char: str) -> Steps[None] | None:
        usual_key = self.literals.usual_key
        if usual_key is not None:
            self.scan.back()
            found = self.scan.try_usual(usual_key)
            if found is not None:
                self.out.append(f'"{found[1]}":')
                self.wanted = "value"
                return None
            if self.scan.may_become(usual_key):
                return self.wait()
            self.scan.back()
        return ContainerReader.begin_key(self, char)

    def begin_value(self, char: str) -> Steps[None] | None:
        scan = self.scan
        is_container = char in self.literals.closers
        if is_container and self._take_whole_container():
            return None
        if not is_container and char not in self.literals.quotes:
            scan.back()
            word = scan.match(_WORD)
            if word and word.lastindex:
                self._take(word[0])
                return None
            if word and scan.is_open():
                return self.wait()
            scan.back()
        return ContainerReader.begin_value(self, char)

    def _take_whole_container(self) -> bool:
        scan = self.scan
        if scan.available() < _LEAST_FOR_A_LEAP and not scan.ended:
            return False
        scan.back()
        inside = self.literals.leap(scan, self.depth - len(self.stack))
        if not inside:
            scan.back()
            return False
        self.out += inside, scan.take_some(1)
        self.wanted = "separator"
        return True

    def _take(self, json: str) -> None:
        self.out += json[:-1], json[-1]
        self.scan.move(len(json))
        self.wanted = "separator"

    def wait(self) -> Steps[None]:
        """Wait for more text, and go on from wherever the fast path has got to by then."""
        comma = "".join(self.comma[: _LONGEST_COMMA + 1])
        if self.parentheses or len(comma) > _LONGEST_COMMA:
            yield None
            return
        outer = 0
        depth = self.depth
        if depth > _LEVELS_OF_A_STATE:
            outer = max(len(self.stack) - _KNOWN_LEVELS, 0)
            depth = min(depth - outer, _LEVELS_OF_A_STATE)
        self.scan.send_json_to(self.out)
        yield _shared_state(self.literals, "".join(self.stack[outer:]), self.wanted, self.string, comma, depth)
        reached = self.scan.resumed_at
        if isinstance(reached, ValueState):
            self.resume(reached, outer)

    def resume(self, state: "ValueState", outer: int) -> None:
        """Take on a state that lies inside `outer` levels."""
        self.stack[outer:] = list(state.stack)
        self.comma = list(state.comma)
        self.wanted = state.wanted
        self.string = state.string


class ValueState(MarkupPath):
    """All that a waiting reader knows. It has no grammar: to learn a transition, it gives the text to a new reader."""

    def __init__(
        self, literals: Literals, stack: str, wanted: Wanted, string: String | None, comma: str, depth: int
    ) -> None:
        super().__init__(string.fast_path.entry.marker if string else "")
        self.literals = literals
        self.stack = stack
        self.wanted: Wanted = wanted
        self.string = string
        self.comma = comma
        self.depth = depth

    def follow(self, text: str) -> Transition | None:
        if self.string is not None:
            in_string = self.string.fast_path.follow(text)
            if in_string is not None:
                json, taken, state = in_string
                return json, taken, self.holding(state.held)
        elif text.isdigit() and len(text) < _LONGEST_TRANSITION:
            return "", "", self.holding(text)
        elif (found := _NUMBER.match(text)) and text[0] not in self.literals.quotes:
            number = found[1]
            if number is None:
                return "", "", self.holding(text)
            if self.wanted == "value" or self.stack[-1:] == "]":
                return self._past_number(number, text[len(number) :])
        return self._ask_reader(text) if len(text) <= _LONGEST_TRANSITION else None

    def _past_number(self, number: str, rest: str) -> Transition | None:
        """A number passes as it is written, just as `true` does, whose transition can be remembered."""
        state = self.holding("true")
        transition = state.known.get(rest) if rest in state.known else state.learn(rest)
        if transition is None:
            return None
        json, taken, state = transition
        return json.replace("true", number, 1), number + taken[4:], state

    def _ask_reader(self, text: str) -> Transition | None:
        scan = Scanner(text)
        out: list[str] = []
        repairs = Repairs()
        reader = FastContainerReader(self.literals, scan, out, repairs, self.depth)
        reader.resume(self, outer=0)
        try:
            path = next(reader.read(), None)
        except Broken:
            return None
        if repairs.notes or repairs.has_invalid_escape or not isinstance(path, ValueState):
            return None
        return "".join(out), text[: scan.offset], path.holding(text[scan.offset :])


class Approach(MarkupPath):
    """Through usual markup and on into the value after it, with no need for the reader in between."""

    def __init__(self, markup: UsualMarkup, literals: Literals, depth: int) -> None:
        super().__init__()
        self._markup = markup
        self._before_value = ValueState(literals, "", "value", None, "", depth)

    def follow(self, text: str) -> Transition | None:
        found = self._markup.match(text, 0, len(text))
        if found is None:
            return None
        if found.lastgroup is None:
            return "", "", self.holding(text)
        inside = self._before_value.follow(text[found.end() :])
        return None if inside is None else (inside[0], found[0] + inside[1], inside[2])


_shared_state: Final = functools.lru_cache(maxsize=1024)(ValueState)
_shared_approach: Final = functools.lru_cache(maxsize=128)(Approach)

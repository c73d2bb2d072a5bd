"""Text without certain strings, as an automaton that is spelled out in rules."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from unbraid.grammar.rules.characters import none_of
from unbraid.grammar.rules.expressions import Expression, Text, automaton, choice, repeat, sequence, text_without
from unbraid.grammar.rules.grammar import Grammar

_MOST_STATES = 500


def moves_of(excludes: Iterable[str]) -> dict[str, dict[str, str]]:
    """The automaton of Aho and Corasick: from each state, the characters that do not lead back to the start.

    A state is a beginning of an exclusion. None holds another, so a move completes one just if its target is no state.
    """
    nexts: dict[str, dict[str, str]] = {"": {}}
    for exclude in excludes:
        for length, character in enumerate(exclude):
            nexts.setdefault(exclude[:length], {})[character] = exclude[: length + 1]
    moves = {"": nexts[""]}
    for state in sorted(nexts, key=len)[1:]:
        fallback = next(state[start:] for start in range(1, len(state) + 1) if state[start:] in nexts)
        moves[state] = moves[fallback] | nexts[state]
    return moves


def text_without_many(grammar: Grammar, excludes: Iterable[str], heads: Collection[str]) -> Text:
    """`text_without`, where many exclusions may begin with one of `heads`.

    Each state of a `Text` costs xgrammar as much to compile as ten rules do. If there are many, what follows a head is
    left to rules. Those few masks are then slower, and the text cannot end there.
    """
    plain = text_without(excludes)
    whole = plain.excludes
    moves = moves_of(whole)
    if len(moves) <= _MOST_STATES:
        return plain
    alphabet = sorted(set("".join(whole)))
    onward = automaton(repeat(none_of(moves[""])))

    def state(written: str) -> Expression:
        def build() -> Expression:
            targets = moves[written]
            steps = [sequence(character, state(target)) for character, target in targets.items() if target in moves]
            return choice(*steps, grammar.lazy("departure", (whole, frozenset(targets)), lambda: departure(targets)))

        return grammar.lazy("state", (whole, written), build)

    def departure(targets: Collection[str]) -> Expression:
        """A class for each state would cost a pass over the vocabulary. A rule for each character costs one in all."""
        firsts: list[Expression] = [letter for letter in alphabet if letter not in targets]
        firsts.append(none_of(alphabet))
        return choice(*(grammar.named("letter", sequence(first, onward)) for first in firsts))

    used = [head for head in dict.fromkeys(heads) if head in moves]
    return replace(text_without([*whole, *used]), escapes=tuple((head, state(head)) for head in used))

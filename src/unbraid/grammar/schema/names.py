"""The name of a member that a schema does not name. It must be none of the named ones, which have their own types."""

from collections import defaultdict
from collections.abc import Collection

from unbraid.grammar.rules.characters import one_of
from unbraid.grammar.rules.expressions import NEVER, Expression, automaton, choice, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.quoting import Quoting
from unbraid.grammar.schema.strings import beginning_otherwise

_PASSES_FOR_A_CHARACTER = 0.015
"""Of the names that are taken."""


def other_name(grammar: Grammar, quoting: Quoting, taken: Collection[str]) -> Expression:
    """A name without quotes is not blank, and has no space at either end: the parser would take that off."""
    if not grammar.budget.affords((quoting, frozenset(taken)), sum(map(len, taken)) * _PASSES_FOR_A_CHARACTER):
        taken = ()
    if quoting.open and not taken:
        return sequence(quoting.open, quoting.rest(grammar))
    return sequence(quoting.open, _Names(grammar, quoting, taken).after(""))


class _Names:
    """A tree of the taken names, which any other leaves somewhere.

    A class such as "not `a`" in each node would cost xgrammar a pass over the vocabulary. The nodes share one rule for
    each character instead, and all of these together cost one pass.
    """

    def __init__(self, grammar: Grammar, quoting: Quoting, taken: Collection[str]) -> None:
        self._grammar = grammar
        self._quoting = quoting
        self._taken = frozenset(taken)
        self._is_bare = not quoting.open
        self._nexts: dict[str, set[str]] = defaultdict(set)
        for name in taken:
            for length, character in enumerate(name):
                self._nexts[name[:length]].add(character)
        self._plain = quoting.plain()
        self._alphabet = sorted(character for character in set("".join(taken) + " ") if character in self._plain)

    def after(self, written: str) -> Expression:
        return self._grammar.lazy("name", (self._quoting, self._taken, written), lambda: self._node(written))

    def _node(self, written: str) -> Expression:
        nexts = set(self._nexts.get(written, ()))
        onward = [character for character in sorted(nexts) if character in self._plain]
        may_end = written not in self._taken
        if self._is_bare:
            may_end = may_end and bool(written) and not written.endswith(" ")
            if not written:
                nexts.add(" ")
                onward = [character for character in onward if character != " "]
        return choice(
            self._departure(frozenset(nexts)),
            *(sequence(character, self.after(written + character)) for character in onward),
            self._grammar.named("close", self._quoting.close) if may_end else NEVER,
        )

    def _departure(self, nexts: frozenset[str]) -> Expression:
        """The rest of a name whose next character is none of `nexts`."""
        grammar = self._grammar

        def build() -> Expression:
            grammar.budget.spend(len(self._alphabet))
            letters = [self._beginning_with(character) for character in self._alphabet if character not in nexts]
            foreign = sequence(self._plain - one_of(self._alphabet), self._rest())
            # Not `\\u` escapes, with which a taken name could be written in disguise.
            unusual = one_of(self._quoting.markup_starts() + "".join(dict(self._quoting.escapes))) - one_of(nexts)
            otherwise = choice(*beginning_otherwise(grammar, self._quoting, unusual))
            return choice(*letters, grammar.named("foreign", foreign), grammar.named("foreign", otherwise))

        return grammar.lazy("departure", (self._quoting, "".join(self._alphabet), nexts), build)

    def _beginning_with(self, character: str) -> Expression:
        if self._is_bare and character == " ":
            return self._grammar.named("letter", sequence(repeat(" ", 1), self._plain - one_of(" "), self._rest()))
        return self._grammar.named("letter", sequence(character, self._rest()))

    def _rest(self) -> Expression:
        if not self._is_bare:
            return self._quoting.rest(self._grammar)
        return automaton(repeat(sequence(repeat(" "), self._plain - one_of(" "))))

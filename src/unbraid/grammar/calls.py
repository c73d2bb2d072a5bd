"""Calls, and the markup around them. This mirrors `Format.render`, with a schema where that has a value."""

import json
from collections.abc import Hashable, Iterable
from contextlib import suppress

from unbraid.declaration import (
    BodyCall,
    CallSyntax,
    Format,
    Json,
    JsonCall,
    Label,
    NamedCall,
    Nested,
    PythonCall,
    Quoted,
    Tagged,
    spellings,
    written,
)
from unbraid.declaration.properties import has_bare_calls, is_bare
from unbraid.grammar.arguments import ArgumentsOf, Surroundings, arguments_in, attribute, keyword_arguments
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.rules.characters import ALPHANUMERIC, DIGIT
from unbraid.grammar.rules.expressions import NEVER, Expression, automaton, choice, optional, repeat, sequence
from unbraid.grammar.rules.grammar import Grammar
from unbraid.grammar.schema.building import rules_for
from unbraid.grammar.schema.quoting import JSON_STRING
from unbraid.grammar.schema.shapes import Conjunction
from unbraid.grammar.schema.values import Punctuation
from unbraid.grammar.tools import Tool, outline

_NUMBER = automaton(repeat(DIGIT, 1, 6))
_ID = automaton(repeat(ALPHANUMERIC, 9, 9))


def call_triggers(format: Format, names: Iterable[str]) -> list[str]:
    """Text that has none of these has no call. A bare call counts only if it names a tool, so those are per tool."""
    found = triggers(format.section.open) if format.section is not None else []
    if format.section is not None and not format.section.optional:
        return found
    for syntax in format.calls:
        if isinstance(syntax, BodyCall):
            continue
        found += triggers(syntax.open)
        for name in names if is_bare(format, syntax) else ():
            if isinstance(syntax, PythonCall):
                found.append(f"{written(syntax.brackets.open).strip() if syntax.brackets else ''}{name}(")
            elif isinstance(syntax, JsonCall) and syntax.name_key is not None:
                found += [_json(syntax.name_key) + colon + _json(name) for colon in (":", ": ")]
            else:
                found.append(_json(name) + ":")
    return found


def raw_value_openers(format: Format) -> list[str]:
    """Text that has none of these begins no value that only markup can end."""
    found = []
    for syntax in format.calls:
        match syntax:
            case NamedCall(arguments=Tagged(key_open=opener) | Quoted(quote=opener)):
                found += triggers(opener)
            case NamedCall(arguments=Nested(prefix=prefix)):
                found.append(prefix + "<")
    return found


class Calls:
    """The calls that a policy allows."""

    def __init__(
        self, grammar: Grammar, markers: Markers, format: Format, tools: Iterable[Tool], parallel: bool
    ) -> None:
        self._grammar = grammar
        self._markers = markers
        self._format = format
        self._parallel = parallel
        self._punctuation = Punctuation(grammar)
        # Syntaxes that differ only in their markers share their arguments' rules.
        self._notations: dict[Hashable, ArgumentsOf] = {}
        for syntax in format.calls:
            self._notations.setdefault(_notation(syntax), self._arguments_of(syntax))
        self.loosened: list[tuple[str, str]] = []
        """Each tool that is not held to its schema, and what is wrong with that."""
        self._arguments: dict[str, dict[Hashable, Expression]] = {}
        for tool in tools:
            self._arguments |= dict.fromkeys(tool.names, self._strictest_arguments(tool))

    def _strictest_arguments(self, tool: Tool) -> dict[Hashable, Expression]:
        fault = tool.fault
        if fault is None:
            try:
                return self._arguments_for(tool.schema)
            except ValueError as error:
                fault = str(error)
        self.loosened.append((tool.names[0], fault))
        with suppress(ValueError, RecursionError):
            return self._arguments_for(outline(tool.schema))
        return self._arguments_for("true")

    def _arguments_for(self, schema: str) -> dict[Hashable, Expression]:
        def build(arguments: Conjunction) -> list[Expression]:
            objects = [shape for shape in arguments.shapes() if shape.type == "object"]
            bodies = (choice(*map(arguments_of, objects)) for arguments_of in self._notations.values())
            return [self._grammar.named("arguments", body) for body in bodies]

        rules = rules_for(self._grammar, schema, build)
        if all(rule is NEVER for rule in rules):
            raise ValueError(f"allows no arguments that {self._format.name!r} can write")
        return dict(zip(self._notations, rules, strict=True))

    def _arguments_of(self, syntax: CallSyntax) -> ArgumentsOf:
        if isinstance(syntax, PythonCall):
            return keyword_arguments(syntax, self._grammar, self._markers, _surroundings(self._format, syntax))
        return arguments_in(
            Json() if isinstance(syntax, JsonCall) else syntax.arguments,
            self._grammar,
            self._markers,
            _surroundings(self._format, syntax),
            escaped_names=isinstance(syntax, NamedCall) and syntax.escaped_names,
        )

    def block(self, syntaxes: Iterable[CallSyntax], names: tuple[str, ...]) -> Expression:
        """One call, or as many as the format writes in one wrapper."""
        markers = self._markers
        section = self._format.section
        calls = self._grammar.named("calls", choice(*(self._delimited(syntax, names) for syntax in syntaxes)))
        if section is None:
            return calls
        inside = calls if section.each else self._several(calls, markers.gap)
        return self._grammar.named(
            "section", markers.spaced(markers.first(section.open), inside, markers.first(section.close))
        )

    def _several(self, one: Expression, separator: Expression) -> Expression:
        return sequence(one, repeat(sequence(separator, one))) if self._parallel else one

    def _delimited(self, syntax: CallSyntax, names: tuple[str, ...]) -> Expression:
        markers = self._markers
        space = self._punctuation.space
        call = self._grammar.named("call", self._call(syntax, names))
        if isinstance(syntax, BodyCall):
            return call
        if isinstance(syntax, NamedCall):
            opened = sequence(markers.first(syntax.open, exact_end=True), call)
            return markers.spaced(opened, markers.first(syntax.close))
        calls = call
        if syntax.separator is not None:
            mark = syntax.separator.strip()
            calls = self._several(call, sequence(mark, space) if mark else syntax.separator)
        if syntax.brackets is not None:
            calls = sequence(
                markers.first(syntax.brackets.open), space, calls, space, markers.first(syntax.brackets.close)
            )
            if isinstance(syntax, JsonCall) and not is_bare(self._format, syntax):
                calls = choice(calls, call)  # Some checkpoints write a single call without the list.
        return markers.spaced(markers.any(syntax.open or ""), calls, markers.first(syntax.close))

    def _call(self, syntax: CallSyntax, names: tuple[str, ...]) -> Expression:
        """What all tools' calls have in common is written once, or xgrammar would compile it for each."""
        notation = _notation(syntax)
        arguments = {name: self._arguments[name][notation] for name in names}
        match syntax:
            case JsonCall():
                return self._json_call(syntax, arguments)
            case PythonCall():
                return choice(*(sequence(name, rule) for name, rule in arguments.items()))
            case NamedCall():
                spell = attribute if syntax.escaped_names else str
                name_end = self._markers.first(syntax.name_end, exact_start=True)
                middle = self._grammar.named("name-end", sequence(_label(syntax.label), name_end, self._markers.gap))
                named = (sequence(spell(name), middle, rule) for name, rule in arguments.items())
                return sequence(spell(syntax.name_prefix), choice(*named))
            case BodyCall():
                return choice(*arguments.values())

    def _json_call(self, syntax: JsonCall, arguments: dict[str, Expression]) -> Expression:
        space = self._punctuation.space
        comma = self._punctuation.comma
        colon = self._punctuation.colon
        before: list[Expression] = []
        middle = colon
        if syntax.id_key is not None:
            before.append(sequence(_json(syntax.id_key), colon, '"', _NUMBER, '"', comma))
        if syntax.name_key is not None:
            if has_bare_calls(self._format):
                # Llama often begins so. That much would pass as text, and then the model would be refused the name.
                before.append(optional('"type"', colon, '"function"', comma))
            before.append(sequence(_json(syntax.name_key), colon))
            arguments_key = choice(*map(_json, spellings(syntax.arguments_key)))
            middle = self._grammar.named("name-end", sequence(comma, arguments_key, colon))
        named = (sequence(JSON_STRING.constant(name), middle, rule) for name, rule in arguments.items())
        return sequence("{", space, *before, choice(*named), space, "}")


def _surroundings(format: Format, syntax: CallSyntax) -> Surroundings:
    section, layout = format.section, format.messages
    delimited = [call for call in format.calls if not isinstance(call, BodyCall)]
    return Surroundings(
        openers=triggers(*(call.open for call in delimited), section.open if section else ()),
        closers=triggers(() if isinstance(syntax, BodyCall) else syntax.close, section.close if section else ()),
        message_ends=triggers(layout.end, layout.start) if layout else [],
        stops=triggers(format.stop),
    )


def _notation(syntax: CallSyntax) -> Hashable:
    if isinstance(syntax, PythonCall):
        return syntax if syntax.loose_quotes else PythonCall()
    return Json() if isinstance(syntax, JsonCall) or isinstance(syntax.arguments, Json) else syntax


def _label(label: Label | None) -> Expression:
    if label is None:
        return ""
    return optional(label.open, _ID) if label.kind == "id" else sequence(label.open, _NUMBER)


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

"""Calls, and the markup around them. This mirrors `Format.render`, with a schema where that has a value."""

import json
from collections.abc import Hashable, Iterable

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
from unbraid.grammar.arguments import ArgumentsOf, Surroundings, arguments_in, keyword_arguments
from unbraid.grammar.markers import Markers, triggers
from unbraid.grammar.schema.ebnf import Characters, Expression, Grammar, Reference, choice, optional, repeat, sequence
from unbraid.grammar.schema.shapes import Conjunction
from unbraid.grammar.schema.strings import JSON_STRING
from unbraid.grammar.schema.validity import check_schema
from unbraid.grammar.schema.values import SPACE
from unbraid.grammar.tools import Schemas

_COLON = choice(":", ": ")
_COMMA = sequence(",", SPACE)
_NUMBER = repeat(Characters("[0-9]"), 1, 6)
_ID = repeat(Characters("[0-9A-Za-z]"), 9, 9)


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

    def __init__(self, grammar: Grammar, markers: Markers, format: Format, schemas: Schemas, parallel: bool) -> None:
        self._grammar, self._markers, self._format, self._parallel = grammar, markers, format, parallel
        self._schemas = {name: _checked(name, schema) for name, schema in schemas}
        self._notations: dict[Hashable, ArgumentsOf] = {}
        self._first_rules: dict[str, Reference] = {}

    def block(self, syntaxes: Iterable[CallSyntax], names: Iterable[str]) -> Expression:
        """One call, or as many as the format writes in one wrapper."""
        names, markers, section = list(names), self._markers, self._format.section
        calls = self._grammar.named("calls", choice(*(self._delimited(syntax, names) for syntax in syntaxes)))
        if section is None:
            return calls
        inside = calls if section.each else self._several(calls, markers.gap)
        return self._grammar.named(
            "section", markers.spaced(markers.first(section.open), inside, markers.first(section.close))
        )

    def _several(self, one: Expression, separator: Expression) -> Expression:
        return sequence(one, repeat(sequence(separator, one))) if self._parallel else one

    def _delimited(self, syntax: CallSyntax, names: list[str]) -> Expression:
        markers = self._markers
        call = self._grammar.named("call", choice(*(self._call(syntax, name) for name in names)))
        if isinstance(syntax, BodyCall):
            return call
        if isinstance(syntax, NamedCall):
            opened = sequence(markers.first(syntax.open, exact_end=True), call)
            return markers.spaced(opened, markers.first(syntax.close))
        calls: Expression = call
        if syntax.separator is not None:
            mark = syntax.separator.strip()
            calls = self._several(call, sequence(mark, SPACE) if mark else syntax.separator)
        if syntax.brackets is not None:
            opener, closer = markers.first(syntax.brackets.open), markers.first(syntax.brackets.close)
            calls = sequence(opener, SPACE, calls, SPACE, closer)
            if isinstance(syntax, JsonCall) and not is_bare(self._format, syntax):
                calls = choice(calls, call)  # Some checkpoints write a single call without the list.
        return markers.spaced(markers.any(syntax.open or ""), calls, markers.first(syntax.close))

    def _call(self, syntax: CallSyntax, name: str) -> Expression:
        arguments = self._arguments(syntax, name)
        match syntax:
            case JsonCall():
                return _json_call(syntax, name, arguments, typed=has_bare_calls(self._format))
            case PythonCall():
                return sequence(name, arguments)
            case NamedCall():
                spelled = (_attribute if syntax.escaped_names else str)(syntax.name_prefix + name)
                name_end = self._markers.first(syntax.name_end, exact_start=True)
                return sequence(spelled, _label(syntax.label), name_end, self._markers.gap, arguments)
            case BodyCall():
                return arguments

    def _arguments(self, syntax: CallSyntax, name: str) -> Expression:
        # Syntaxes that differ only in their markers share their arguments' rules.
        key = _notation(syntax)
        if key not in self._notations:
            self._notations[key] = self._arguments_of(syntax)
        arguments_of, schema = self._notations[key], self._schemas[name]

        def build() -> Expression:
            return choice(*(arguments_of(shape) for shape in schema.shapes() if shape.type == "object"))

        rule = self._grammar.lazy("arguments", (key, schema), build)
        self._first_rules.setdefault(name, rule)
        return rule

    def _arguments_of(self, syntax: CallSyntax) -> ArgumentsOf:
        if isinstance(syntax, PythonCall):
            return keyword_arguments(syntax, self._grammar, self._markers, _surroundings(self._format, syntax))
        return arguments_in(
            Json() if isinstance(syntax, JsonCall) else syntax.arguments,
            self._grammar,
            self._markers,
            _surroundings(self._format, syntax),
            spell_name=_attribute if isinstance(syntax, NamedCall) and syntax.escaped_names else str,
        )

    def check_possible(self) -> None:
        """Raise a `ValueError` if a tool can never be called."""
        for name, rule in self._first_rules.items():
            if not self._grammar.is_possible(rule):
                raise ValueError(
                    f"the schema of the tool {name!r} allows no arguments that {self._format.name!r} can write"
                )


def _checked(name: str, text: str) -> Conjunction:
    try:
        schema = json.loads(text)
        check_schema(schema)
    except ValueError as error:
        raise ValueError(f"the schema of the tool {name!r} is invalid: {error}") from None
    except RecursionError:
        raise ValueError(f"the schema of the tool {name!r} is nested too deeply") from None
    return Conjunction(schema, schema)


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


def _json_call(syntax: JsonCall, name: str, arguments: Expression, *, typed: bool) -> Expression:
    if syntax.name_key is None:
        members = [sequence(JSON_STRING.constant(name), _COLON, arguments)]
    else:
        arguments_key = choice(*map(_json, spellings(syntax.arguments_key)))
        members = [
            sequence(_json(syntax.name_key), _COLON, JSON_STRING.constant(name)),
            sequence(_COMMA, arguments_key, _COLON, arguments),
        ]
        if typed:
            # Llama often begins so. That much would pass as text, and then the model would be refused the name.
            members.insert(0, optional('"type"', _COLON, '"function"', _COMMA))
    if syntax.id_key is not None:
        members.insert(0, sequence(_json(syntax.id_key), _COLON, '"', _NUMBER, '"', _COMMA))
    return sequence("{", SPACE, *members, SPACE, "}")


def _label(label: Label | None) -> Expression:
    if label is None:
        return ""
    return optional(label.open, _ID) if label.kind == "id" else sequence(label.open, _NUMBER)


def _attribute(text: str) -> str:
    return text.replace("&", "&amp;").replace('"', "&quot;")


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

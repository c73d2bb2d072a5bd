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
    PythonCall,
    Tagged,
    spellings,
    written,
)
from unbraid.declaration.properties import has_bare_calls, is_bare
from unbraid.grammar.arguments import ArgumentsOf, arguments_in, attribute, keyword_arguments
from unbraid.grammar.markers import Markers, Surroundings, triggers
from unbraid.grammar.rules.expressions import (
    ALPHANUMERIC,
    DIGIT,
    NEVER,
    Expression,
    after_any,
    automaton,
    choice,
    optional,
    repeat,
    sequence,
)
from unbraid.grammar.rules.grammar import Grammar, remainder
from unbraid.grammar.schema.quoting import JSON_STRING, python_string
from unbraid.grammar.schema.shapes import Conjunction
from unbraid.grammar.schema.values import COLON, comma, python_values, rules_for, space
from unbraid.grammar.tools import Tool, outline
from unbraid.tools.policy import ToolPolicy

QUOTES = ('"', "'")

_LONGEST_TRIGGER = 128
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
        if is_bare(format, syntax):
            found += [trigger[:_LONGEST_TRIGGER] for name in names for trigger in _bare_triggers(syntax, name)]
    return found


def call_beginnings(format: Format, names: Iterable[str]) -> list[str]:
    """`call_triggers`, but from the call's first character on. That of a bare object lies before its trigger."""
    found = [trigger for trigger in call_triggers(format, names) if not trigger.startswith(QUOTES)]
    for syntax in format.calls:
        if isinstance(syntax, JsonCall) and is_bare(format, syntax):
            keys = [text[:1] if syntax.name_key is None else text for text in quoted(syntax, syntax.name_key or "")]
            heads = ("{", "{ ", '{"type": "function", ')
            found += [bracket + head + key for bracket in ("", "[") for head in heads for key in keys]
    return found


def bare_heads(format: Format) -> list[str]:
    """What stands before the name in the triggers of bare calls."""
    bare = (syntax for syntax in format.calls if is_bare(format, syntax))
    return [trigger.rpartition("NAME")[0] for syntax in bare for trigger in _bare_triggers(syntax, "NAME")]


def _bare_triggers(syntax: CallSyntax, name: str) -> list[str]:
    if isinstance(syntax, PythonCall):
        return [f"{written(syntax.brackets.open).strip() if syntax.brackets else ''}{name}("]
    if isinstance(syntax, JsonCall) and syntax.name_key is not None:
        pairs = zip(quoted(syntax, syntax.name_key), quoted(syntax, name), strict=True)
        return [key + colon + value for key, value in pairs for colon in (":", ": ")]
    return [text + ":" for text in quoted(syntax, name)]


def quoted(syntax: CallSyntax, text: str) -> list[str]:
    """A key or a name, in each kind of quotes."""
    return [_json(text), repr(text)] if isinstance(syntax, JsonCall) and syntax.literals == "python" else [_json(text)]


class Calls:
    """The calls that a policy allows."""

    def __init__(
        self, grammar: Grammar, markers: Markers, format: Format, tools: Iterable[Tool], policy: ToolPolicy
    ) -> None:
        self._grammar = grammar
        self._markers = markers
        self._format = format
        self._parallel = policy.parallel
        self._is_strict = policy.required
        self._marker = markers.first if policy.required else markers.any
        # Syntaxes that differ only in their markers share their arguments' rules.
        self._notations: dict[Hashable, ArgumentsOf] = {}
        for syntax in format.calls:
            self._notations.setdefault(_notation(syntax), self._arguments_of(syntax))
        self.loosened: list[tuple[str, str]] = []
        """Each tool that is not held to its schema, and what is wrong with that."""
        self._arguments: dict[str, dict[Hashable, Expression]] = {}
        for tool in tools:
            self._arguments |= dict.fromkeys(tool.names, self._strictest_arguments(tool))
        self._need_nothing = {name for name, rules in self._arguments.items() if self._may_be_empty(rules)}

    def _may_be_empty(self, rules: dict[Hashable, Expression]) -> bool:
        objects = (rule for notation, rule in rules.items() if _has_braces(notation))
        return any(remainder(self._grammar, rule, "{}") is not NEVER for rule in objects)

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
            return keyword_arguments(syntax, self._grammar, self._markers, self._around(syntax))
        if isinstance(syntax, JsonCall) and syntax.literals == "python":
            return python_values(self._grammar).shaped
        return arguments_in(
            Json() if isinstance(syntax, JsonCall) else syntax.arguments,
            self._grammar,
            self._markers,
            self._around(syntax),
            escaped_names=isinstance(syntax, NamedCall) and syntax.escaped_names,
        )

    def block(self, syntaxes: Iterable[CallSyntax], names: tuple[str, ...], then: Expression = "") -> Expression:
        """One call, or as many as the format writes in one wrapper, and `then`.

        That stands in the closer's own rule. Otherwise xgrammar tries each token that runs past the closer anew.
        """
        markers = self._markers
        section = self._format.section
        delimited = (self._delimited(syntax, names, "" if section else then) for syntax in syntaxes)
        calls = self._grammar.named("calls", choice(*delimited))
        if section is None:
            return calls
        inside = calls if section.each else self._several(calls, markers.gap)
        opener = self._grammar.named("opener", self._marker(section.open or ""))
        closer = self._grammar.named("closer", sequence(self._marker(section.close or ""), then))
        # A model that thinks better of it closes the section at once, and must not be made to call.
        may_be_empty = written(section.close).strip() and calls is not NEVER and not (self._is_strict or section.each)
        empty = markers.spaced(opener, closer) if may_be_empty else NEVER
        return self._grammar.named("section", choice(markers.spaced(opener, inside, closer), empty))

    def _several(self, one: Expression, separator: Expression) -> Expression:
        return sequence(one, repeat(after_any(separator, one))) if self._parallel else one

    def _delimited(self, syntax: CallSyntax, names: tuple[str, ...], then: Expression) -> Expression:
        markers = self._markers
        layouts = space(self._grammar)
        call = self._grammar.named("call", self._call(syntax, names))
        if isinstance(syntax, BodyCall):
            return sequence(call, then)
        closer = self._marker(syntax.close or "")
        ending = after_any(markers.gap, closer, then) if closer else then
        if isinstance(syntax, NamedCall):
            opener = self._marker(syntax.open or "", exact_end=True)
            return sequence(opener, choice(sequence(call, ending), sequence(self._self_closed(syntax, names), then)))
        calls = call
        if syntax.separator is not None:
            mark = syntax.separator.strip()
            calls = self._several(call, sequence(mark, layouts) if mark else syntax.separator)
        if syntax.brackets is not None:
            bracket = after_any(layouts, markers.first(syntax.brackets.close))
            calls = sequence(markers.first(syntax.brackets.open), layouts, calls, bracket)
            if isinstance(syntax, JsonCall) and not is_bare(self._format, syntax):
                calls = choice(calls, call)  # Some checkpoints write a single call without the list.
            if calls is not NEVER and not (self._is_strict or is_bare(self._format, syntax)):  # `[TOOL_CALLS] []`
                calls = choice(calls, sequence(markers.first(syntax.brackets.open), bracket))
        return sequence(markers.spaced(markers.any(syntax.open or ""), calls), ending)

    def _self_closed(self, syntax: NamedCall, names: tuple[str, ...]) -> Expression:
        """`<invoke name="f" />`, for the tools that need no argument."""
        if self._is_strict or not syntax.self_closing:
            return NEVER
        end = written(syntax.self_closing)
        names = tuple(name for name in names if name in self._need_nothing)
        return sequence(choice(*names), choice(self._markers.exactly(end), self._markers.exactly(end.replace(" ", ""))))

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
                name_end = self._marker(syntax.name_end or "", exact_start=True)
                prefix: Expression = spell(syntax.name_prefix)
                if (
                    syntax.name_prefix and not self._is_strict
                ):  # Kimi K2 also writes `f:0 <|tool_call_argument_begin|>`.
                    prefix, name_end = optional(prefix), after_any(choice("", " "), name_end)
                middle = self._grammar.named("name-end", sequence(_label(syntax.label), name_end))
                gap = "" if isinstance(syntax.arguments, Tagged) else self._markers.gap  # Each key brings its own.
                named = (sequence(spell(name), middle, after_any(gap, rule)) for name, rule in arguments.items())
                return sequence(prefix, choice(*named))
            case BodyCall():
                return choice(*arguments.values())

    def _json_call(self, syntax: JsonCall, arguments: dict[str, Expression]) -> Expression:
        grammar = self._grammar
        layouts = space(grammar)
        commas = comma(grammar)
        if syntax.name_key is None:
            calls = (sequence(_string(syntax, name), after_any(COLON, rule)) for name, rule in arguments.items())
            members = grammar.named("tool", choice(*calls))
        else:
            members = self._name_and_arguments(syntax, _string(syntax, syntax.name_key), arguments)
            if has_bare_calls(self._format):
                # Llama often begins so. That much would pass as text, and then the model would be refused the name.
                members = sequence(optional('"type"', COLON, '"function"', commas), members)
        if syntax.id_key is not None:
            members = sequence(_string(syntax, syntax.id_key), COLON, '"', _NUMBER, '"', commas, members)
        return sequence("{", layouts, members, after_any(layouts, "}"))

    def _name_and_arguments(
        self, syntax: JsonCall, name_key: Expression, arguments: dict[str, Expression]
    ) -> Expression:
        grammar = self._grammar
        arguments_key = choice(*(_string(syntax, key) for key in spellings(syntax.arguments_key)))
        middle = grammar.named("name-end", after_any(comma(grammar), arguments_key))
        names = {name: _string(syntax, name) for name in arguments}
        calls = [sequence(names[name], middle, after_any(COLON, rule)) for name, rule in arguments.items()]
        reordered: Expression = NEVER
        if not (self._is_strict or has_bare_calls(self._format)):
            # The parser also reads `{"name": "f"}`, and `{"arguments": {...}, "name": "f"}`, as Mistral 7B writes.
            calls += (names[name] for name in arguments if name in self._need_nothing)
            joint = grammar.named("name-key", after_any(comma(grammar), name_key, COLON))
            backwards = choice(*(sequence(rule, joint, names[name]) for name, rule in arguments.items()))
            reordered = sequence(arguments_key, after_any(COLON, grammar.named("tool", backwards)))
        return choice(sequence(name_key, after_any(COLON, grammar.named("tool", choice(*calls)))), reordered)

    def _around(self, syntax: CallSyntax) -> Surroundings:
        section = self._format.section
        layout = self._format.messages
        delimited = [call for call in self._format.calls if not isinstance(call, BodyCall)]
        closer = "" if isinstance(syntax, BodyCall) else syntax.close
        ends = [closer] if written(closer).strip() else spellings(layout.end if layout else ())
        return Surroundings(
            openers=triggers(*(call.open for call in delimited), section.open if section else ()),
            closers=triggers(closer, section.close if section else ()),
            message_ends=triggers(layout.end, layout.start) if layout else [],
            after_arguments=[
                (written(end).removesuffix(written(end).lstrip()), self._markers.literal(end)) for end in ends
            ],
            is_strict=self._is_strict,
        )


def _notation(syntax: CallSyntax) -> Hashable:
    if isinstance(syntax, PythonCall):
        return syntax if syntax.loose_quotes else PythonCall()
    if isinstance(syntax, JsonCall):
        return Json() if syntax.literals == "json" else syntax.literals
    return Json() if isinstance(syntax.arguments, Json) else syntax


def _string(syntax: JsonCall, text: str) -> Expression:
    quotings = map(python_string, "'\"") if syntax.literals == "python" else [JSON_STRING]
    return choice(*(quoting.constants([text]) for quoting in quotings))


def _has_braces(notation: Hashable) -> bool:
    if isinstance(notation, NamedCall):
        return isinstance(notation.arguments, Tagged) and notation.arguments.or_json
    return notation in (Json(), "python")


def _label(label: Label | None) -> Expression:
    if label is None:
        return ""
    return optional(label.open, _ID) if label.kind == "id" else sequence(label.open, _NUMBER)


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

"""Jinja as transformers sets it up for chat templates, with bounds on time and size.

A template is someone else's code. Jinja's immutable sandbox keeps it away from Python's internals and from changing
what it is given; lists and mappings of its own it may change, as in llama.cpp. The bounds stop one that runs away:
every loop step and call looks at the clock, and every operation that can multiply a value's size is checked. They use
no signal and no second thread, so they work wherever a template is rendered.
"""

import functools
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_CHARACTERS = 64 * 1024 * 1024
_MAX_ITEMS = 1024 * 1024
_MAX_INTEGER_BITS = 64 * 1024
_DICT_ATTRIBUTES = frozenset(dir(dict))
_PADDING_METHODS = frozenset({"center", "ljust", "rjust", "zfill"})
_JINJAS_ARGUMENTS = frozenset({"_loop_vars", "_block_vars"})
_CHANGING_METHODS = frozenset({"append", "extend", "insert", "pop", "remove", "setdefault", "update"})


class _OwnList(list[Any]):
    """One that the template made. `_added` is the weight of what it has put in since."""

    _added = 0


class _OwnDict(dict[Any, Any]):
    _added = 0


class Runaway(Exception):
    """The template went over a bound."""


def compile_template(source: str) -> jinja2.Template:
    environment = _environment()
    tree = _Instrument().visit(environment.parse(source))
    return environment.from_string(tree.set_environment(environment))


def run(template: jinja2.Template, variables: Mapping[str, Any], seconds: float) -> str:
    """Render within `seconds` of this thread's processor time, so that a busy machine fails no sound template."""
    token = _clock.set(_Clock(seconds))
    try:
        return template.render(variables)
    finally:
        _clock.reset(token)


class _Clock:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._processor_deadline = time.thread_time() + seconds
        self._next_look = time.monotonic() + seconds

    def check(self) -> None:
        # Processor time costs a system call, and cannot run out before the same span of real time has.
        if time.monotonic() > self._next_look:
            left = self._processor_deadline - time.thread_time()
            if left <= 0:
                raise Runaway(f"it ran for more than {self._seconds:g} s")
            self._next_look = time.monotonic() + left


_clock: ContextVar[_Clock] = ContextVar("clock")


def _allow(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise Runaway(f"it made a text of more than {MAX_CHARACTERS:,} characters")


def _allow_items(count: int) -> None:
    if count > _MAX_ITEMS:
        raise Runaway(f"it made a list of more than {_MAX_ITEMS:,} items")


def _allow_bits(bits: int) -> None:
    if bits > _MAX_INTEGER_BITS:
        raise Runaway(f"it made a number of more than {_MAX_INTEGER_BITS:,} bits")


def _timed(items: Iterable[Any]) -> Iterator[Any]:
    check = _clock.get().check
    for item in items:
        check()
        yield item


def _sized(value: Any) -> Any:
    if isinstance(value, str):
        _allow(len(value))
    elif isinstance(value, (list, tuple)):
        _allow_items(len(value))
    return value


def _weighed(value: Any) -> Any:
    _weight(value)
    return value


def _weight(value: Any) -> int:
    """Check a container by its size when written out, which shared members can make exponential."""
    check, pending, size = _clock.get().check, [value], 0
    while pending:
        check()
        item = pending.pop()
        size += len(item) if isinstance(item, str) else 64
        _allow(size)
        if isinstance(item, dict):
            pending.extend(item.values())
        elif isinstance(item, (list, tuple)):
            pending.extend(item)
    return size


def _owned(value: Any) -> Any:
    return _OwnList(value) if isinstance(value, list) else _OwnDict(value)


def _changes_own(subject: Any, method: str) -> bool:
    return isinstance(subject, (_OwnList, _OwnDict)) and method in _CHANGING_METHODS


def _allow_growth(operation: str, subject: Any, arguments: list[Any]) -> None:
    """Refuse a filter or a method of `str` whose result would be too large, before it is computed."""
    numbers = [argument for argument in arguments if isinstance(argument, int)]
    texts = [argument for argument in arguments if isinstance(argument, str)]
    if operation in ("batch", "slice"):
        _allow_items(max(numbers, default=0))
    elif operation == "join":
        # The filter is given the items and then the separator; the method, the other way round.
        _allow(len(subject) * len(arguments[0]) if arguments and isinstance(arguments[0], Sized) else 0)
    elif not isinstance(subject, str):
        return
    elif operation in _PADDING_METHODS:
        _allow(max(numbers, default=0))
    elif operation in ("indent", "expandtabs"):
        width = max([*numbers, *map(len, texts)], default=0)
        _allow(width * (1 + subject.count("\n" if operation == "indent" else "\t")))
    elif operation == "replace" and len(texts) == 2:
        _allow(subject.count(texts[0]) * len(texts[1]))
    elif operation == "format":
        widths = re.findall(r"(?:%[-+ #.]*|\{[^{}:]*:[^{}\d]*)(\d{1,18})", subject)
        _allow(sum(map(int, widths)))


def _guarded(name: str, apply: Callable[..., Any]) -> Callable[..., Any]:
    skipped = int(hasattr(apply, "jinja_pass_arg"))

    @functools.wraps(apply)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        subject, others = args[skipped], args[skipped + 1 :]
        if name == "join":
            subject = list(subject)
        _allow_growth(name, subject, [*others, *kwargs.values()])
        return apply(*args[:skipped], subject, *others, **kwargs)

    return guarded


class _Instrument(NodeTransformer):
    """Puts the checks into a template's syntax tree, as filters under names that a template cannot spell."""

    def _through(self, name: str, node: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._through("<timed>", node.iter)  # type: ignore[arg-type]
        return node

    def visit_Add(self, node: nodes.Expr) -> nodes.Node:
        self.generic_visit(node)
        return self._through("<sized>", node)

    def visit_Tuple(self, node: nodes.Expr) -> nodes.Expr:
        self.generic_visit(node)
        is_target = getattr(node, "ctx", "load") != "load"
        return node if is_target or not node.find(nodes.Name) else self._through("<weighed>", node)

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        return self._through("<owned>", self.visit_Tuple(node))

    visit_Concat = visit_Add
    visit_Dict = visit_List


class _Generation(Extension):
    """`{% generation %}` marks text for training, and writes it unchanged."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Joins what a template, a macro or a `set` block writes."""
        kept, size = [], 0
        for piece in pieces:
            size += len(piece)
            _allow(size)
            kept.append(piece)
        return "".join(kept)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _allow_growth("format", left, [])
        elif isinstance(left, int) and isinstance(right, int):
            _allow_bits(left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length())
        elif operator == "*":
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(times, int) and isinstance(repeated, (str, list, tuple)):
                _allow(times * len(repeated if isinstance(repeated, str) else repr(repeated)))
        return _sized(super().call_binop(context, operator, left, right))

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        _clock.get().check()
        subject: Any = getattr(callee, "__self__", None)
        if type(subject) is str:
            _allow_growth(callee.__name__, subject, [*args, *kwargs.values()])
        elif subject is not None and _changes_own(subject, getattr(callee, "__name__", "")):
            subject._added += _weight([args, {key: kwargs[key] for key in kwargs.keys() - _JINJAS_ARGUMENTS}])
            _allow(subject._added)
        return _sized(super().call(context, callee, *args, **kwargs))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return _changes_own(obj, attr) or super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        wrapper = super().wrap_str_format(value)
        if wrapper is not None:
            _allow_growth("format", value.__self__, [])
        return wrapper

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role` is most of what a template does, and Jinja gets there by way of a caught AttributeError.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    if isinstance(indent, int):
        _allow_items(indent)
    if isinstance(value, Iterator):  # What `map` and `select` give, which in llama.cpp is a list.
        value = list(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.cache
def _environment() -> _Environment:
    # Without the optimizer, compiling is faster and evaluates less of the template.
    environment = _Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols], optimized=False
    )
    filters: dict[str, Any] = environment.filters
    for name in ("batch", "center", "format", "indent", "join", "replace", "slice"):
        filters[name] = _guarded(name, filters[name])
    filters.update({"tojson": _to_json, "<timed>": _timed, "<sized>": _sized, "<weighed>": _weighed, "<owned>": _owned})
    del environment.globals["lipsum"]
    environment.globals.update(
        dict=lambda *args, **kwargs: _weighed(dict(*args, **kwargs)),
        raise_exception=_raise_exception,
        strftime_now=lambda pattern: datetime.now().strftime(pattern),
    )
    return environment

"""Jinja as transformers sets it up for chat templates, with a bound on time.

A template is someone else's code. Jinja's immutable sandbox keeps it away from Python's internals and from changing
what it is given; lists and mappings of its own it may change, as in llama.cpp. Every loop step and call looks at the
clock, with no signal and no second thread, so the bound holds wherever a template is rendered. Nothing bounds memory,
or the time of a single operation.
"""

import functools
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_STATE = frozenset({"index", "index0", "first", "last", "length", "previtem", "nextitem"})
_CHANGING_METHODS = frozenset({"append", "extend", "insert", "pop", "remove", "setdefault", "update"})


class _OwnList(list[Any]):
    """One that the template made."""


class _OwnDict(dict[Any, Any]):
    """One that the template made."""


class Runaway(Exception):
    """The template ran for too long."""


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


def _timed(items: Iterable[Any]) -> Iterator[Any]:
    check = _clock.get().check
    for item in items:
        check()
        yield item


def _owned(value: Any) -> Any:
    return _OwnList(value) if isinstance(value, list) else _OwnDict(value)


class _Instrument(NodeTransformer):
    """Times a template's loops and marks its own containers, with filters under names that a template cannot spell."""

    def _through(self, name: str, node: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._through("<timed>", node.iter)  # type: ignore[arg-type]
        return node

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        self.generic_visit(node)
        return self._through("<owned>", node)

    visit_Dict = visit_List


class _Generation(Extension):
    """`{% generation %}` marks text for training, and writes it unchanged."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Environment(ImmutableSandboxedEnvironment):
    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        _clock.get().check()
        return super().call(context, callee, *args, **kwargs)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        changes_own = isinstance(obj, (_OwnList, _OwnDict)) and attr in _CHANGING_METHODS
        return changes_own or super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role` is most of what a template does, and Jinja gets there by way of a caught AttributeError.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        # Next come `ns.found` and `loop.last`. The sandbox's checks cost more, and refuse no such data.
        if (type(obj) is Namespace and attribute[0] != "_") or (type(obj) is LoopContext and attribute in _LOOP_STATE):
            value = getattr(obj, attribute, None)
            if value is not None and not callable(value):
                return value
        return super().getattr(obj, attribute)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    if isinstance(value, Iterator):  # What `map` and `select` give, which in llama.cpp is a list.
        value = list(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.cache
def _environment() -> _Environment:
    # Without the optimizer, compiling is faster and evaluates less of the template.
    environment = _Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols], optimized=False
    )
    environment.filters.update({"tojson": _to_json, "<timed>": _timed, "<owned>": _owned})
    del environment.globals["lipsum"]
    environment.globals.update(
        raise_exception=_raise_exception,
        strftime_now=lambda pattern: datetime.now().strftime(pattern),
    )
    return environment

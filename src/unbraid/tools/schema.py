"""The types that a JSON Schema allows at a place in the arguments. Odd schemas never raise."""

from typing import Any, Final

from unbraid.tools.keywords import TYPES, resolve, standard_type
from unbraid.tools.patterns import is_found

Types = frozenset[str]

STRING: Final[Types] = frozenset({"string"})
_NOTHING: Final[Types] = frozenset()
_DEEPEST: Final = 64

_ALLOWED_BY_TYPE: Final[dict[str | None, Types]] = {name: frozenset({name}) for name in TYPES}
_ALLOWED_BY_TYPE["number"] = frozenset({"number", "integer"})
_TYPE_OF_VALUE: Final = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_COMBINERS: Final = ("allOf", "anyOf", "oneOf")
_BEYOND_TYPE: Final = frozenset({*_COMBINERS, "$ref", "enum", "const", "nullable"})
_BEYOND_SCALAR: Final = _BEYOND_TYPE | {"properties", "items"}
_CLOSES_AN_OBJECT: Final = frozenset({"properties", "additionalProperties"})
_OF_STRINGS: Final = frozenset({"pattern", "format", "minLength", "maxLength"})


class Schema:
    """The schemas that may apply at one place. `types` is `None` where they say nothing."""

    __slots__ = ("_given", "_nodes", "_properties", "_root", "strings", "types")

    def __init__(self, nodes: list[dict[str, Any]], root: Any) -> None:
        self._given = nodes
        self._root = root
        self.strings: tuple[str, ...] = ()
        """Strings that are listed as values, and so stay strings whatever they look like."""
        self.types: Types | None
        if len(nodes) == 1 and _BEYOND_TYPE.isdisjoint(nodes[0]):
            self._nodes = nodes
            self._properties = _mapping(nodes[0], "properties")
            self.types = _own_types(nodes[0])
            return
        self._nodes = self._reachable(nodes)
        self._properties = _mapping(self._nodes[0], "properties") if len(self._nodes) == 1 else {}
        known: dict[int, Types | None] = {}
        self.types = _NOTHING.union(*(self._types(node, known, 0) or () for node in nodes)) or None
        self.strings = tuple(value for node in self._nodes for value in _listed(node) if isinstance(value, str))

    @staticmethod
    def of(root: Any) -> "Schema":
        return Schema([root], root) if isinstance(root, dict) else UNKNOWN

    def member(self, key: str) -> "Schema":
        only = self._properties.get(key)
        if isinstance(only, dict):
            name = only.get("type")
            if type(name) is str and name in _SCALARS and (len(only) == 1 or _BEYOND_SCALAR.isdisjoint(only)):
                return _SCALARS[name]
            return Schema([only], self._root)
        found = [child for node in self._nodes if isinstance(child := _mapping(node, "properties").get(key), dict)]
        return self._child(found or [child for node in self._nodes for child in _unlisted_member(node, key)])

    def declared(self) -> list[str]:
        """The members that it declares by name."""
        return [key for node in self._nodes for key in _mapping(node, "properties") if isinstance(key, str)]

    def declares(self, key: str) -> bool:
        return key in self._properties or any(key in _mapping(node, "properties") for node in self._nodes)

    def is_open(self) -> bool:
        """Whether an object may have members of any name: it names none, or says that there may be others."""
        if any(node.get("additionalProperties", False) is not False for node in self._nodes):
            return True
        return not any(_CLOSES_AN_OBJECT.intersection(node) for node in self._nodes)

    def allows(self, key: str) -> bool:
        if self.declares(key) or self.is_open():
            return True
        patterns = [pattern for node in self._nodes for pattern in _mapping(node, "patternProperties")]
        return any(is_found(pattern, key) is not False for pattern in patterns)

    def admits(self, value: str) -> bool:
        """Whether a value, given as JSON text, is valid here."""
        if not self._given:
            return True
        from unbraid.tools.validation import fits  # Few outputs need jsonschema, and it is slow to import.

        return any(fits(node, value, self._root) for node in self._given)

    def required(self) -> list[str]:
        """The members that a tool's arguments must have, whichever alternative they take."""
        is_plain = len(self._nodes) == 1 and self._nodes[0] is self._root
        nodes = self._nodes if is_plain or not self._nodes else self._reachable([self._root], ("allOf",))
        return [key for node in nodes for key in _list(node, "required") if isinstance(key, str)]

    def has_one_kind_of_item(self) -> bool:
        return not any(_list(node, "prefixItems") or _list(node, "items") for node in self._nodes)

    def item(self, position: int) -> "Schema":
        found = []
        for node in self._nodes:
            leading = _list(node, "prefixItems") or _list(node, "items")
            rest = node.get("additionalItems" if _list(node, "items") else "items")
            found.append(leading[position] if position < len(leading) else rest)
        return self._child(found)

    def _child(self, candidates: list[Any]) -> "Schema":
        nodes = [node for node in candidates if isinstance(node, dict)]
        return Schema(nodes, self._root) if nodes else UNKNOWN

    def _reachable(self, nodes: list[Any], combiners: tuple[str, ...] = _COMBINERS) -> list[dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                waiting += [self._target(node), *(branch for name in combiners for branch in _list(node, name))]
        return list(found.values())

    def _types(self, node: Any, known: dict[int, Types | None], depth: int) -> Types | None:
        if not isinstance(node, dict) or depth > _DEEPEST:
            return _NOTHING if node is False else None
        if id(node) in known:
            return known[id(node)]
        known[id(node)] = _NOTHING  # A reference back to here adds no type.
        demands = [_own_types(node)]
        demands += [self._types(part, known, depth + 1) for part in (self._target(node), *_list(node, "allOf"))]
        for name in ("anyOf", "oneOf"):
            branches = [self._types(branch, known, depth + 1) for branch in _list(node, name)]
            if branches and None not in branches:
                demands.append(_NOTHING.union(*filter(None, branches)))
        stated = [types for types in demands if types is not None]
        types = stated[0].intersection(*stated[1:]) if stated else None
        if types and node.get("nullable") is True:
            types |= {"null"}
        known[id(node)] = types
        return types

    def _target(self, node: dict[str, Any]) -> Any:
        reference = node.get("$ref")
        try:
            return resolve(reference, self._root) if isinstance(reference, str) else None
        except ValueError:
            return None


def _own_types(node: dict[str, Any]) -> Types | None:
    declared = node.get("type")
    if isinstance(declared, str):
        types = _ALLOWED_BY_TYPE.get(standard_type(declared))
    else:
        names = map(standard_type, _list(node, "type"))
        types = _NOTHING.union(*(_ALLOWED_BY_TYPE.get(name, ()) for name in names)) or None
    if "enum" in node or "const" in node:
        listed = _NOTHING.union(*(_ALLOWED_BY_TYPE[_TYPE_OF_VALUE.get(type(value), "null")] for value in _listed(node)))
        return (listed if types is None else listed & types) or types
    if types is not None:
        return types
    if node.get("not") == {}:  # how zod writes `undefined`
        return _NOTHING
    if "properties" in node:
        return _ALLOWED_BY_TYPE["object"]
    if "items" in node:
        return _ALLOWED_BY_TYPE["array"]
    # `{"format": "int32", "allOf": […]}` leaves the type to its parts.
    return STRING if _OF_STRINGS.intersection(node) and _BEYOND_TYPE.isdisjoint(node) else None


def _unlisted_member(node: dict[str, Any], key: str) -> list[Any]:
    verdicts = [(is_found(pattern, key), child) for pattern, child in _mapping(node, "patternProperties").items()]
    matching = [child for found, child in verdicts if found]
    # A pattern that cannot be run may or may not match.
    return matching or [node.get("additionalProperties"), *(child for found, child in verdicts if found is None)]


def _listed(node: dict[str, Any]) -> list[Any]:
    return [node["const"]] if "const" in node else _list(node, "enum")


def _list(node: dict[str, Any], name: str) -> list[Any]:
    value = node.get(name)
    return list(value) if isinstance(value, (list, tuple)) else []


def _mapping(node: dict[str, Any], name: str) -> dict[Any, Any]:
    value = node.get(name)
    return value if isinstance(value, dict) else {}


UNKNOWN: Final = Schema([], None)
_SCALARS: Final = {name: Schema([{"type": name}], None) for name in ("string", "integer", "number", "boolean")}

"""`<parameter=s>x</parameter>`, and every other way of putting a raw value between tags."""

from json.encoder import encode_basestring
from typing import Final

from unbraid.declaration import Tagged
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.marks import TOO_LONG, Mark
from unbraid.engine.scanning.scanner import Broken, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.call_end import check_nothing_follows, end_at, end_call
from unbraid.engine.syntax.delimiters import Delimiters, Reader
from unbraid.engine.syntax.entities import decode_attribute
from unbraid.engine.syntax.fast_tagged import UsualTags
from unbraid.engine.syntax.json_arguments import read_arguments
from unbraid.engine.syntax.raw_value import Argument, check_key
from unbraid.engine.syntax.tagged_values import TaggedValues
from unbraid.engine.syntax.tags import FLAG, KEY, OBJECT, VALUE, Key, TagSets
from unbraid.engine.syntax.value_end import note_leftovers

_JSON_TYPES: Final = ("number", "integer", "boolean", "null", "object", "array")


class TaggedArguments(Reader):
    def __init__(self, syntax: Tagged, delimiters: Delimiters, escaped_names: bool = False) -> None:
        self._delimiters = delimiters
        self._escaped_names = escaped_names
        self._tags = TagSets(syntax, delimiters)
        self.values = TaggedValues(syntax, delimiters, self._tags)
        self._usual = UsualTags(syntax, self._tags)
        self._always_flagged = syntax.flag is not None and syntax.flag.rendered
        self._is_string: dict[str, bool | None] = {"": None}
        """By a flag's word."""
        if syntax.flag:
            self._is_string.update(dict.fromkeys((syntax.flag.other,) if syntax.flag.other else _JSON_TYPES, False))
            self._is_string[syntax.flag.string] = True

    def read(self, call: CallBuilder) -> Steps[bool]:
        following = (yield from self._usual.read_first(call.scan)) or (yield from call.scan.expect(self._tags.first))
        if following is OBJECT:
            yield from read_arguments(call, "{")
            yield from check_nothing_follows(call, self._delimiters)
            yield from end_call(call, self._delimiters)
            return True
        call.out.append("{")
        given: set[str] = set()
        while True:
            if following is KEY:
                following = yield from self._read_key(call)
            if isinstance(following, Mark):
                note_leftovers(call, self._tags.leftovers)
                return (yield from end_at(call, self._delimiters, following, has_arguments=bool(given)))
            argument = self._begin_argument(call, following, given)
            value = argument.begin(call, call.out)
            usual = yield from self._usual.read_value(call, value)
            if usual is None:
                yield from self.values.read(call, argument, value, self._usual.after_value)
            following = usual or (yield from call.scan.expect(self._tags.between))

    def _read_key(self, call: CallBuilder) -> Steps[Key]:
        scan = call.scan
        flag = ""
        name, mark = yield from scan.field(self._tags.key_end, call.limits.name_length)
        if mark is FLAG:
            scan.take()
            flag, mark = yield from scan.field(self._tags.flag_end, call.limits.name_length)
        if mark is TOO_LONG:
            raise Broken(Fault.KEY_TOO_LONG)
        name = name.strip(WHITESPACE)
        if mark is not VALUE or "\n" in name or "<" in flag:
            raise Broken(Fault.BAD_SYNTAX, "an argument's name is not followed by its value")
        check_key(name, call.schema())
        scan.take()
        lead = (yield from self._tags.layout.read_lead(scan)) if self._tags.layout.lead else ""
        return decode_attribute(name) if self._escaped_names else name, flag.strip(WHITESPACE), lead

    def _begin_argument(self, call: CallBuilder, key: Key, given: set[str]) -> Argument:
        name, flag, lead = key
        call.out.append(f"{', ' if given else ''}{encode_basestring(name)}: ")
        if name in given:
            call.repairs.note(Slip.REPEATED_ARGUMENT)
        given.add(name)
        if flag not in self._is_string and flag.partition("[")[0] not in self._is_string:  # as in `array[string]`
            call.repairs.note(Slip.UNKNOWN_TYPE_FLAG)
        parent = call.schema()
        if self._always_flagged and not flag and call.offer.has(call.name) and not parent.declares(name):
            call.repairs.note(Slip.MISSING_TYPE_FLAG)
        depth = call.limits.depth - 1
        is_string = self._is_string.get(flag)
        return Argument(call, name, parent.member(name), parent, given, depth, self._tags.layout, lead, is_string)

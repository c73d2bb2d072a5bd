"""XML's two ways of escaping text, for the few formats that use them."""

import re
import sys
from typing import Final

from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, Mark
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.slips import Fault
from unbraid.engine.syntax.raw_string import RawString

CDATA: Final = Mark("CDATA")
ENTITY: Final = Mark("entity")
ESCAPES: Final = ((CDATA, ("<![CDATA[",)), (ENTITY, ("&",)))

_NAMED: Final = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_CDATA_END: Final = MarkerSet((CDATA, ("]]>",)))
_UNFINISHED: Final = re.compile(r"&#?\w{0,8}")
_ENTITY: Final = re.compile(rf"&(?:(?:{'|'.join(_NAMED)}|#[0-9]{{1,7}}|#x[0-9a-fA-F]{{1,6}});)?")


def decode_attribute(text: str) -> str:
    return text.replace("&quot;", '"').replace("&amp;", "&")


def read_escape(scan: Scanner, mark: Mark, value: RawString) -> Steps[None]:
    """Add the text of the entity or CDATA section at which the scanner has stopped."""
    if mark is ENTITY:
        while scan.waits_for(_UNFINISHED):
            yield None
        value.write(_character(scan.consume(_ENTITY)))
        return
    scan.take()
    mark = yield from value.read(scan, _CDATA_END)
    if mark is END:
        raise Broken(Fault.UNCLOSED_STRING, "a CDATA section never ends")
    scan.take()


def _character(entity: str) -> str:
    name = entity[1:-1]
    if not name.startswith("#"):
        return _NAMED.get(name, entity)
    code = int(name[2:], 16) if name[1] == "x" else int(name[1:])
    return chr(code) if code <= sys.maxunicode else entity

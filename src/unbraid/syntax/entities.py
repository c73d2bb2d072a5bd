"""XML's two ways of escaping text, for the few formats that use them."""

import re

from unbraid.engine.scanner import END, Broken, Scanner, Steps
from unbraid.engine.stops import Stops, Token
from unbraid.syntax.raw_string import RawString

CDATA, ENTITY = "cdata", "entity"
STOPS = ((CDATA, ("<![CDATA[",)), (ENTITY, ("&",)))

_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_CDATA_END = Stops((CDATA, ("]]>",)))
_UNFINISHED = re.compile(r"&#?\w{0,8}")
_ENTITY = re.compile(rf"&(?:(?:{'|'.join(_NAMED)}|#[0-9]{{1,7}}|#x[0-9a-fA-F]{{1,6}});)?")


def decode_attribute(text: str) -> str:
    return text.replace("&quot;", '"').replace("&amp;", "&")


def read(scan: Scanner, token: Token, value: RawString) -> Steps[None]:
    """Add the text of the entity or CDATA section at which the scanner has stopped."""
    if token is ENTITY:
        while scan.waits_for(_UNFINISHED):
            yield None
        value.write(_character(scan.consume(_ENTITY)))
        return
    scan.take()
    if (yield from value.read(scan, _CDATA_END)) is END:
        raise Broken("a CDATA section never ends")
    scan.take()


def _character(entity: str) -> str:
    name = entity[1:-1]
    if not name.startswith("#"):
        return _NAMED.get(name, entity)
    code = int(name[2:], 16) if name[1] == "x" else int(name[1:])
    return chr(code) if code <= 0x10FFFF else entity

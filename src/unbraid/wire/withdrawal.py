"""The end of a call that has begun to stream and is then withdrawn. The wire cannot take it back.

Arguments that merely stop are not enough: lenient readers, such as LangChain's, complete them and run the call.
"""

import re

_STRINGS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*("?)', re.DOTALL)
_BRACKET = re.compile(r"[][{}]")


def spoiler(sent: str) -> str:
    """What to send after these arguments: the open string's end, a comma, and a bracket that matches no opener.

    The bracket stops LangChain. Without the comma, older releases of jiter would take it for the end.
    """
    if not sent.strip():
        return "{,]"
    in_string = False
    for string in _STRINGS.finditer(sent):
        in_string = not string[1]
    openers = []
    for bracket in _BRACKET.findall(_STRINGS.sub("", sent)):
        if bracket in "[{":
            openers.append(bracket)
        elif openers:
            openers.pop()
    return '"' * in_string + (",}" if openers[-1:] == ["["] else ",]")

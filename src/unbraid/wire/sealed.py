"""Text for a field that a client only carries, such as a signature. A server that stores nothing keeps its state so.

It is encoded and not encrypted: a client could as well send the same text in the open.
"""

import base64

_PREFIX = "unbraid:"


def sealed(text: str) -> str:
    return _PREFIX + base64.b64encode(text.encode()).decode()


def unsealed(field: str) -> str | None:
    """`None` for what another server has written."""
    if not field.startswith(_PREFIX):
        return None
    try:
        return base64.b64decode(field.removeprefix(_PREFIX), validate=True).decode()
    except ValueError:
        return None

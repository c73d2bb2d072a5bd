"""Keys that markup delimits. A slip in that markup must not turn a value into a key."""

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.scanner import Broken
from unbraid.tools.guessing import without_quotes
from unbraid.tools.schema import Schema


def checked_key(call: CallBuilder, key: str, parent: Schema) -> str:
    """The key that the model meant."""
    if ("<" not in key and '"' not in key and "'" not in key) or parent.declares(key):
        return key
    if parent.declares(without_quotes(key)):
        call.mend("an argument's name was written in quotes")
        return without_quotes(key)
    if "<" in key or '"' in key:
        raise Broken("an argument's name holds markup")
    return key

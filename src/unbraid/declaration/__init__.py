"""The vocabulary in which a format is declared. Everything here is frozen data made of literal markers.

A marker is a string, or a tuple of spellings of which the first is the one written. Whitespace in a marker is layout:
it is written as declared, and on reading it may be longer or absent. There are four placeholders:

    {suffix}             a checkpoint's optional `:word`, which is written as nothing
    {id}                 an id that the model makes up before a call's name, which is dropped
    {space}, {newline}   whitespace that has to be there, and is part of the marker
"""

from unbraid.declaration.format import Format
from unbraid.declaration.markers import Marker as Marker
from unbraid.declaration.markers import may_be_absent as may_be_absent
from unbraid.declaration.markers import spellings as spellings
from unbraid.declaration.markers import written as written
from unbraid.declaration.parts import (
    Answer,
    BodyCall,
    Json,
    JsonCall,
    Label,
    Messages,
    NamedCall,
    Nested,
    PythonCall,
    Quoted,
    Section,
    Tagged,
    Tags,
    TypeFlag,
)
from unbraid.declaration.parts import Arguments as Arguments
from unbraid.declaration.parts import CallSyntax as CallSyntax

__all__ = [
    "Answer",
    "BodyCall",
    "Format",
    "Json",
    "JsonCall",
    "Label",
    "Messages",
    "NamedCall",
    "Nested",
    "PythonCall",
    "Quoted",
    "Section",
    "Tagged",
    "Tags",
    "TypeFlag",
]

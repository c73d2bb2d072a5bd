"""Events as a protocol's objects, one module for each protocol. Nothing here speaks HTTP."""

from unbraid.wire.chat import OpenAIStream

__all__ = ["OpenAIStream"]

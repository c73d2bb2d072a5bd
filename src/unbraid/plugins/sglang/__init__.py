"""The SGLang plugin. Every process of every SGLang beside this package imports this module, whatever its version."""

import logging

from unbraid.plugins.launch import refuse

SUPPORTED = "SGLang 1.0.1"
logger = logging.getLogger("unbraid")


def register() -> None:
    """The `sglang.srt.plugins` entry point."""
    try:
        from unbraid.plugins.sglang.hooks import install

        install()
    except Exception as error:  # Whatever another version lacks must not stop those who do not use unbraid.
        refuse(SUPPORTED, error, logger)

"""The vLLM plugin. Every process of every vLLM beside this package imports this module, whatever its version."""

import logging

from unbraid.plugins.launch import refuse

SUPPORTED = "vLLM 0.36"
logger = logging.getLogger("vllm.unbraid")  # vLLM gives handlers only to the loggers below its own.


def register() -> None:
    """The `vllm.general_plugins` entry point."""
    try:
        from unbraid.plugins.vllm.hooks import install

        install()
    except Exception as error:  # Whatever another version lacks must not stop those who do not use unbraid.
        refuse(SUPPORTED, error, logger)

"""Settings for every test that runs an engine."""

import os

from tests.engines.rigs.vllm_server import ENVIRONMENT

# Before any test imports vLLM, which reads them once.
os.environ.update(ENVIRONMENT)

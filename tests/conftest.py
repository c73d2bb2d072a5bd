import os

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Seeded, so that a failure is the code's and not the day's. HYPOTHESIS_EXAMPLES makes a longer run.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", 25)),
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever modules are loaded, so examples would depend on the other tests.
assert callable(providers._get_local_constants)
providers._get_local_constants = lambda: providers._local_constants

import pytest

from tests.doctor.scripted import serving


@pytest.fixture
def endpoint(monkeypatch):
    for name in ("UNBRAID_API_KEY", "UNBRAID_UPSTREAM_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with serving() as endpoint:
        yield endpoint

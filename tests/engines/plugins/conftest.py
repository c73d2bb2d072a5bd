import functools

import pytest

pytest.register_assert_rewrite(
    *(f"tests.engines.plugins.{name}" for name in ("served", "clients", "constrained", "differential"))
)


@pytest.fixture(scope="session")
def hermes_model(tmp_path_factory):
    from tests.engines.plugins.cases import prefilling_model

    return prefilling_model(tmp_path_factory.mktemp("hermes"))


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives a family's stand-in folder."""
    return functools.cache(lambda family: family.build(tmp_path_factory.mktemp("family")))


@pytest.fixture(scope="class")
def family(request):
    return request.cls.family


@pytest.fixture(scope="class")
def ours(family, launch):
    """A server of the class's family, started with the one command. Each engine's tests provide `launch`."""
    with launch(family) as server:
        yield server

import pytest

pytest.register_assert_rewrite("tests.engines.plugins.served", "tests.engines.plugins.clients")


@pytest.fixture(scope="session")
def hermes_model(tmp_path_factory):
    from tests.engines.plugins.cases import prefilling_model

    return prefilling_model(tmp_path_factory.mktemp("hermes"))

"""The built wheel in an environment of its own, with only the dependencies that it declares, away from the checkout."""

import importlib.metadata
import json
import subprocess
import sys
import venv

import pytest
from packaging.requirements import Requirement

from tests.cli.support import OUTPUT, ROOT, calls_in, child_environment
from unbraid import __version__, list_formats


def lend_dependencies(distribution, site_packages):
    """Link what a distribution requires from this environment, so that the test needs no network."""
    for requirement in map(Requirement, distribution.requires or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            dependency = importlib.metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
                if not (site_packages / top).exists():
                    (site_packages / top).symlink_to(dependency.locate_file(top))
            lend_dependencies(dependency, site_packages)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home], cwd=ROOT, check=True)
    venv.create(home / "env", symlinks=True)
    pip = importlib.metadata.distribution("pip").locate_file("pip")  # Ours: installing another takes seconds.
    installation = run(home, "python", pip, "install", "--no-deps", "--no-index", *home.glob("*.whl"))
    assert installation.returncode == 0, installation.stderr
    (site_packages,) = home.glob("env/lib/*/site-packages")
    (metadata,) = site_packages.glob("unbraid-*.dist-info")
    lend_dependencies(importlib.metadata.Distribution.at(metadata), site_packages)
    return home


def run(home, program, *arguments):
    command, environment = [home / "env/bin" / program, *arguments], child_environment()
    environment.pop("PYTHONPATH", None)
    return subprocess.run(command, cwd=home, env=environment, input=OUTPUT, capture_output=True, encoding="utf-8")


def test_the_installed_command_works(home):
    assert run(home, "unbraid", "--version").stdout == f"unbraid {__version__} (pure Python)\n"
    assert run(home, "python", "-m", "unbraid", "--version").stdout == f"unbraid {__version__} (pure Python)\n"
    assert len(run(home, "unbraid", "formats").stdout.splitlines()) == len(list_formats())
    assert "└ complete" in run(home, "unbraid", "parse", "-f", "hermes", "-o", "pretty").stdout
    message = json.loads(run(home, "unbraid", "parse", "-f", "hermes").stdout)
    assert calls_in(message) == [("get_weather", {"city": "Zürich"})]


def test_the_wheel_is_typed_and_licensed(home):
    assert list(home.glob("env/lib/*/site-packages/unbraid/py.typed"))
    assert list(home.glob("env/lib/*/site-packages/unbraid-*.dist-info/licenses/LICENSE"))


def test_help_lists_every_subcommand_without_any_extra(home):
    commands = run(home, "unbraid", "--help").stdout.partition("Commands:\n")[2]
    assert [line.split()[0] for line in commands.splitlines()] == [
        "parse",
        "doctor",
        "formats",
        "detect",
        "grammar",
        "serve",
    ]


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["parse", "--model", "."], "detect"),
        (["detect", "."], "detect"),
        (["serve", "--upstream", "http://127.0.0.1:1/v1", "--model", "."], "serve"),
    ],
)
def test_a_missing_extra_gets_one_line_with_the_install_command(home, arguments, extra):
    result = run(home, "unbraid", *arguments)
    (line,) = result.stderr.splitlines()
    assert f'pip install ".[{extra}]"' in line
    assert result.returncode == 1

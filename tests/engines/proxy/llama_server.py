"""The real llama-server with Granite 4.0 350M. Both are installed on first use, in `.venv-llama`."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.engines.proxy.to_gguf import convert
from tests.engines.rigs.model_folder import GRANITE

BUILD = "9222"
_CACHE = Path(__file__).parents[3] / ".venv-llama"
_START_SECONDS = 300


def program():
    return os.environ.get("LLAMA_SERVER") or from_conda_forge("llama.cpp", BUILD) / "llama-server"


def from_conda_forge(package, version):
    """The folder of a package's programs."""
    prefix = _CACHE / f"{package}-{version}"
    if not (prefix / "installed").exists():
        if shutil.which("micromamba") is None:
            raise RuntimeError(
                f"this test installs {package} from conda-forge, and needs micromamba on PATH for that; "
                "for llama.cpp, you can also set LLAMA_SERVER to the path of a llama-server that you have"
            )
        shutil.rmtree(prefix, ignore_errors=True)
        wanted = ["--override-channels", "--channel", "conda-forge", f"{package}={version}=cpu*"]
        subprocess.run(["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *wanted], check=True)
        (prefix / "installed").touch()
    return prefix / "bin"


def weights():
    path = _CACHE / "granite-4.0-350m.gguf"
    if not path.exists():
        _CACHE.mkdir(exist_ok=True)
        convert(Path(snapshot_download(GRANITE)), path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


@contextmanager
def llama_server(log):
    """Gives the server's URL. It is started without `--special`, so special tokens come only when asked for."""
    port = free_port()
    command = [program(), "--model", weights(), "--host", "127.0.0.1", "--port", str(port), "--offline"]
    # One thread: on a busy machine, several spin waiting for each other and are far slower.
    command += ["--ctx-size", "2048", "--parallel", "2", "--threads", "1"]
    with running(command, log, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, log, health_url, env=None):
    """A server, from when `health_url` answers."""
    with (
        log.open("wb") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=env) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(health_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-4000:]}")
                time.sleep(0.2)
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def _answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=10):
        return True
    return False

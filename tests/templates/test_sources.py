"""Finding a template: in files, in a tokenizer, and on a stand-in for the hub."""

import hashlib
import json
import os
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import unbraid
from tests.detection.made_up import chat_template
from unbraid.detection import detect_model
from unbraid.templates.sources import find_template, load_template

HERMES = chat_template()
NAMED = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": HERMES}]
TOKENS = {"bos_token": {"__type": "AddedToken", "content": "<s>"}, "eos_token": "</s>", "add_bos_token": True}


def folder_with(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {**TOKENS, "chat_template": HERMES}},
        {"tokenizer_config.json": {**TOKENS, "chat_template": NAMED}},
        {"tokenizer_config.json": {**TOKENS, "chat_template": "stale"}, "chat_template.jinja": HERMES},
        {"tokenizer_config.json": TOKENS, "chat_template.json": {"chat_template": HERMES}},
        {"special_tokens_map.json": TOKENS, "chat_template.jinja": HERMES},
        {
            "tokenizer_config.json": TOKENS,
            "chat_template.jinja": "x",
            "additional_chat_templates/tool_use.jinja": HERMES,
        },
    ],
)
def test_a_folder(tmp_path, files):
    template = load_template(folder_with(tmp_path, files))
    assert (template.source, template.special_tokens) == (HERMES, {"bos_token": "<s>", "eos_token": "</s>"})


@pytest.mark.parametrize("name", ["tokenizer_config.json", "chat_template.jinja"])
def test_a_file_is_completed_by_its_neighbours(tmp_path, name):
    template = load_template(
        folder_with(tmp_path, {"tokenizer_config.json": TOKENS, "chat_template.jinja": HERMES}) / name
    )
    assert (template.source, template.special_tokens["eos_token"]) == (HERMES, "</s>")


def test_the_default_template_serves_requests_without_tools(tmp_path):
    template = load_template(folder_with(tmp_path, {"tokenizer_config.json": {"chat_template": NAMED}}))
    assert template.render([]) == "plain"
    assert unbraid.detect(template).name == "hermes"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("t.jinja", HERMES), ("t.json", json.dumps({"chat_template": HERMES}))])
def test_files_as_windows_saves_them(tmp_path, encoding, name, text):
    (tmp_path / name).write_text(text + "\n", encoding=encoding, newline="\r\n")
    assert detect_model(tmp_path / name) == unbraid.get_format("hermes")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "has no chat template"),
        ({"tokenizer_config.json": "{"}, "tokenizer_config.json is not JSON"),
        ({"tokenizer_config.json": []}, "does not hold a JSON object"),
        ({"tokenizer_config.json": {"chat_template": 3}}, "neither a template nor a list"),
        ({"tokenizer_config.json": {"chat_template": {"a": "x", "b": "y"}}}, "no `tool_use` or `default`"),
        ({"chat_template.jinja": "{% if %}"}, "not valid Jinja"),
    ],
)
def test_a_bad_folder(tmp_path, files, cause):
    with pytest.raises(ValueError, match=cause) as error:
        load_template(folder_with(tmp_path, files))
    assert str(tmp_path) in str(error.value)


def test_a_bad_file(tmp_path):
    with pytest.raises(ValueError, match="no such file or folder"):
        load_template(tmp_path / "absent")
    (tmp_path / "weights.bin").write_bytes(b"ggml\xff\xfe\xfd")
    with pytest.raises(ValueError, match="is not text"):
        load_template(tmp_path / "weights.bin")


def gguf_bytes(metadata, order="<", version=3):
    def string(text):
        return struct.pack(f"{order}Q", len(text.encode())) + text.encode()

    def typed(value):
        if isinstance(value, str):
            return 8, string(value)
        if isinstance(value, list):
            kinds, items = zip(*map(typed, value), strict=True)
            return 9, struct.pack(f"{order}IQ", kinds[0], len(value)) + b"".join(items)
        return (4, struct.pack(f"{order}I", value)) if isinstance(value, int) else (6, struct.pack(f"{order}f", value))

    entries = [(string(key), *typed(value)) for key, value in metadata.items()]
    body = b"".join(key + struct.pack(f"{order}I", kind) + value for key, kind, value in entries)
    return b"GGUF" + struct.pack(f"{order}IQQ", version, 0, len(metadata)) + body


GGUF = {
    "general.scales": [[0.5, 1.5], [2.5]],
    "tokenizer.ggml.tokens": ["a", "<｜begin｜>", "<e>"],
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.chat_template": "plain",
    "tokenizer.chat_template.tool_use": HERMES,
}


@pytest.mark.parametrize("order", "<>")
def test_a_gguf_file_under_any_name(tmp_path, order):
    (tmp_path / "sha256-0123").write_bytes(gguf_bytes(GGUF, order) + b"\xff" * 100)
    template = load_template(tmp_path / "sha256-0123")
    assert (template.source, template.render([])) == (HERMES, "plain")
    assert template.special_tokens == {"bos_token": "<｜begin｜>", "eos_token": "<e>"}


def test_a_gguf_file_that_cannot_be_used(tmp_path):
    whole = gguf_bytes(GGUF)
    damaged = [(whole[:length], "cut short") for length in range(4, 300, 7)]
    damaged += [(whole[:at] + b"\xff" * 8 + whole[at + 8 :], "is a GGUF file") for at in (16, 24, 46, 54, 66)]
    damaged += [(gguf_bytes(GGUF, version=1), "of version 1"), (gguf_bytes({"general.name": "x"}), "no chat template")]
    for data, cause in damaged:
        (tmp_path / "model.gguf").write_bytes(data)
        with pytest.raises(ValueError, match=cause):
            load_template(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("files", "tokens"),
    [
        ({"tokenizer_config.json": {"added_tokens_decoder": {"7": {"content": "<a>"}}}}, ("<a>",)),
        ({"tokenizer.json": {"added_tokens": [{"id": 7, "content": "<a>"}], "model": {}}}, ("<a>",)),
        ({"tokenizer.json": "version https://git-lfs"}, ()),
        ({}, ()),
    ],
)
def test_added_tokens_are_found_with_the_template(tmp_path, files, tokens):
    assert find_template(folder_with(tmp_path, {"chat_template.jinja": HERMES, **files})).added_tokens == tokens


def test_added_tokens_in_a_gguf_file(tmp_path):
    (tmp_path / "model.gguf").write_bytes(gguf_bytes(GGUF | {"tokenizer.ggml.token_type": [1, 3, 4]}))
    assert find_template(tmp_path / "model.gguf").added_tokens == ("<｜begin｜>", "<e>")


def test_a_tokenizer_or_a_processor():
    source = HERMES.replace("'<|im_end|>\\n'", "eos_token")
    tokenizer = SimpleNamespace(
        chat_template={"default": "x", "tool_use": source}, special_tokens_map={"eos_token": "<e>"}
    )
    for given in (tokenizer, SimpleNamespace(chat_template=None, tokenizer=tokenizer)):
        format = unbraid.detect_tokenizer(given)
        assert (format.name, format.stop[0]) == ("hermes", "<e>")
    with pytest.raises(TypeError, match="tokenizer or processor, not str"):
        unbraid.detect_tokenizer(HERMES)


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        _, _, model, *_, file = self.path.split("/")
        status, code = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound")}.get(model, (404, "EntryNotFound"))
        body = json.dumps({"chat_template": HERMES}).encode()
        if model == "open" and file == "tokenizer_config.json":
            self.send_response(200)
        else:
            body = b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    def detect(model, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        environment |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1", **variables}
        command = [sys.executable, "-m", "unbraid", "detect", model]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(detect=detect, paths=server.paths)
        server.shutdown()


def test_a_hub_model_costs_only_small_files_and_then_works_offline(hub):
    assert hub.detect("vendor/open").stdout.startswith("hermes\n")
    fetched = {path.rpartition("/")[2] for path in hub.paths if path.startswith("/vendor/")}
    assert fetched == {"tokenizer_config.json", "chat_template.jinja", "tool_use.jinja", "special_tokens_map.json"}
    assert hub.detect("vendor/open", HF_HUB_OFFLINE="1").stdout.startswith("hermes\n")


@pytest.mark.parametrize(
    ("model", "variables", "cause"),
    [
        ("vendor/gated", {}, "is gated: accept its terms"),
        ("vendor/absent", {}, "has no such model"),
        ("vendor/bare", {}, "has no chat template"),
        ("vendor/open", {"HF_HUB_OFFLINE": "1"}, "could not be fetched"),
        ("not a model", {}, "not a file, a folder or a Hugging Face model id"),
    ],
)
def test_a_hub_model_that_cannot_be_had(hub, model, variables, cause):
    done = hub.detect(model, **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr and "Traceback" not in done.stderr

"""What to run, for this server and this format. A remedy is one way a line, the most direct first."""

import shlex
from urllib.parse import urlsplit

from unbraid.declaration import Format
from unbraid.doctor.endpoint import Endpoint
from unbraid.doctor.findings import Cure, Finding
from unbraid.formats import ALL

_ENGINES = {"vllm": "vLLM", "sglang": "SGLang"}
# An engine's own parser has the format's name, but for these. `None` means that it has none.
_OWN_PARSERS: dict[str, dict[str, str | None]] = {
    "vllm": {
        "granite_20b_fc": "granite-20b-fc",
        **dict.fromkeys(["ernie55", "gigachat35", "iquest_q1", "tng_r1t2", "xing4_0"]),
    },
    "sglang": {
        "apertus": "apertus2509",
        "deepseek_v3": "deepseekv3",
        "deepseek_v31": "deepseekv31",
        "deepseek_v32": "deepseekv32",
        "deepseek_v4": "deepseekv4",
        "deepseek_v41": "deepseekv41",
        "hy_v3": "hunyuan",
        "internlm": "interns1",
        "llama3_json": "llama3",
        "minimax_m2": "minimax-m2",
        "minimax_m3": "minimax-m3",
        "openai": "gpt-oss",
        "zaya": "zyphra_xml",
        **dict.fromkeys(["cohere_command3", "ernie45", "functiongemma", "granite", "granite_20b_fc", "hunyuan_a13b"]),
        **dict.fromkeys(["hy_v4", "longcat", "olmo3", "phi4_mini_json", "plamo3", "seed_oss", "tng_r1t2", "xlam"]),
    },
}


def own_parser(engine: str, format: Format) -> str | None:
    """The name of the engine's built-in parser for a format."""
    is_built_in = any(format.name == known.name for known in ALL)
    return _OWN_PARSERS[engine].get(format.name, format.name) if is_built_in else None


def remedy(finding: Finding, endpoint: Endpoint, format: Format | None) -> str | None:
    """`format` is the model's, where anything has shown it."""
    if finding.cure is None:
        return None
    if finding.cure is Cure.MORE_TOKENS:
        return "Run the doctor with another --max-tokens, or give the server a longer context."
    owner = endpoint.card.get("owned_by")
    ways = []
    if finding.cure is Cure.TEMPLATE:
        ways.append("Give the server the model's own chat template, in a version that writes tools and their results.")
    elif finding.cure is not Cure.MEND and isinstance(owner, str) and owner in _ENGINES:
        ways += _restarts(owner, finding.cure, endpoint, format)
    if finding.can_mend:
        ways.append(f"Mend its replies: {_serve(endpoint, '--mend')}")
    if finding.cure is not Cure.MEND and owner not in ("unbraid", "vllm", "sglang"):
        ways.append(_raw_proxy(endpoint, format))
    if finding.cure is Cure.CALL_PARSER and owner != "llamacpp" and format and not _is_known(owner):
        ways += [f"If it is {name}: {flags}" for key, name in _ENGINES.items() if (flags := _own_flags(key, format))]
    if owner == "unbraid" and finding.cure is not Cure.MEND:
        ways.append(f"Restart unbraid serve with the model's format: --format {format.name if format else 'NAME'}")
    return "\n".join(ways) or None


def _is_known(owner: object) -> bool:
    return owner in ("vllm", "sglang", "llamacpp", "library", "unbraid")


def _own_flags(engine: str, format: Format) -> str | None:
    name = own_parser(engine, format)
    return name and f"{'--enable-auto-tool-choice ' * (engine == 'vllm')}--tool-call-parser {name}"


def _restarts(engine: str, cure: Cure, endpoint: Endpoint, format: Format | None) -> list[str]:
    path = endpoint.card.get("root")
    model = shlex.quote(path if isinstance(path, str) else endpoint.model)
    start = f"vllm serve {model}" if engine == "vllm" else f"python -m sglang.launch_server --model-path {model}"
    ways = []
    if cure is Cure.CALL_PARSER and format and (flags := _own_flags(engine, format)):
        ways.append(f"Restart {_ENGINES[engine]} with its parser for {format.name}: {start} {flags}")
    flags = f"{'--enable-auto-tool-choice ' * (engine == 'vllm')}--tool-call-parser unbraid --reasoning-parser unbraid"
    return [*ways, f"Install unbraid beside {_ENGINES[engine]}, and select it: {start} {flags}"]


def _raw_proxy(endpoint: Endpoint, format: Format | None) -> str:
    if endpoint.card.get("owned_by") == "llamacpp":
        return f"Let unbraid parse in its place: {_serve(endpoint, *(('--format', format.name) if format else ()))}"
    return f"If it completes raw text, let unbraid parse in its place: {_serve(endpoint, '--model', 'HUB_ID')}"


def _serve(endpoint: Endpoint, *flags: str) -> str:
    port = ("--port", "8001") if urlsplit(endpoint.url).port == 8000 else ()  # The default is the server's own.
    return shlex.join(["unbraid", "serve", "--upstream", endpoint.url, *flags, *port])

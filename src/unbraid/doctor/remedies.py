"""What to run, for this server and this format. A remedy is one way a line, the most direct first."""

import shlex
from urllib.parse import urlsplit

from unbraid.declaration import Format
from unbraid.declaration.markers import stripped_spellings
from unbraid.doctor.endpoint import Endpoint
from unbraid.doctor.findings import Cure, Finding
from unbraid.formats import ALL

_ENGINES = {"vllm": "vLLM", "sglang": "SGLang"}
# An engine's own parser has the format's name, but for these. `None` means that it has none.
_IN_NEITHER_ENGINE = dict.fromkeys(
    [
        *("cofl", "command_r", "firefunction_v2", "functionary_v31", "functionary_v32", "hyperclovax", "llm_jp"),
        *("nemotron_nano_v2", "qwen25_coder", "sarashina", "solar_open"),
    ]
)
_OWN_PARSERS: dict[str, dict[str, str | None]] = {
    "vllm": {
        **_IN_NEITHER_ENGINE,
        "granite_20b_fc": "granite-20b-fc",
        **dict.fromkeys(["ernie55", "gigachat35", "iquest_q1", "tng_r1t2", "xing4_0"]),
    },
    "sglang": {
        **_IN_NEITHER_ENGINE,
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
    mending = [f"Mend its replies: {_serve(endpoint, '--mend')}"] if finding.can_mend else []
    owner = str(endpoint.card.get("owned_by"))
    named = ("--format", format.name) if format else ()
    if finding.cure in (None, Cure.MEND):
        ways = mending
    elif finding.cure is Cure.MORE_TOKENS:
        ways = ["Run the doctor with another --max-tokens, or give the server a longer context."]
    elif finding.cure is Cure.TEMPLATE:
        ways = ["Give the server the model's own chat template, in a version that writes tools and their results."]
    elif owner in _ENGINES:
        ways = [*_restarts(owner, finding, endpoint, format), *mending]
    elif owner == "llamacpp":
        ways = [f"Let unbraid parse in its place: {_serve(endpoint, *named)}", *mending]
    elif owner == "unbraid":
        ways = [f"Restart unbraid serve with the model's format: {' '.join(named) or '--format NAME'}"]
    else:  # Ollama, a host, or an engine behind a gateway
        engines = _ENGINES if owner != "library" else {}
        flags = {name: _own_flags(engine, finding, format) for engine, name in engines.items()}
        ways = [*mending, *(f"If it is {name}, start it with: {own}" for name, own in flags.items() if own)]
        ways.append(f"If it completes raw text, let unbraid parse: {_serve(endpoint, '--model', 'HUB_ID')}")
    return "\n".join(ways) or None


def _own_flags(engine: str, finding: Finding, format: Format | None) -> str | None:
    """Those that select the engine's built-in parser, where the fault is that it is not selected."""
    if finding.cure is Cure.CALL_PARSER and format and (name := own_parser(engine, format)):
        return _call_flags(engine, name)
    if finding.cure is Cure.REASONING_PARSER and finding.format:
        has_think_tags = any("</think>" in stripped_spellings(tags.close) for tags in finding.format.reasoning)
        return "--reasoning-parser qwen3" if has_think_tags else None  # Both engines' parser for those tags
    return None


def _call_flags(engine: str, parser: str) -> str:
    return f"{'--enable-auto-tool-choice ' if engine == 'vllm' else ''}--tool-call-parser {parser}"


def _restarts(engine: str, finding: Finding, endpoint: Endpoint, format: Format | None) -> list[str]:
    path, name = endpoint.card.get("root"), _ENGINES[engine]
    model = shlex.quote(path if isinstance(path, str) else endpoint.model)
    start = f"vllm serve {model}" if engine == "vllm" else f"python -m sglang.launch_server --model-path {model}"
    plugin = f"{start} {_call_flags(engine, 'unbraid')} --reasoning-parser unbraid"
    ways = [f"Install unbraid beside {name}, and select it: {plugin}"]
    if flags := _own_flags(engine, finding, format):
        is_for_calls = finding.cure is Cure.CALL_PARSER
        ways.insert(0, f"Restart {name}: {start} {flags}" if is_for_calls else f"Add to {name}'s flags: {flags}")
    return ways


def _serve(endpoint: Endpoint, *flags: str) -> str:
    port = ("--port", "8001") if urlsplit(endpoint.url).port == 8000 else ()  # The default is the server's own.
    return shlex.join(["unbraid", "serve", "--upstream", endpoint.url, *flags, *port])

"""The real llama-server under a grammar, and a model for it that writes at random."""

import json
import math
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import gguf
import numpy

from tests.engines.proxy.llama_server import program

_PATIENCE = 300
_CONTEXT = 16384


class Server:
    def __init__(self, port, log):
        self._url = f"http://127.0.0.1:{port}"
        self._log = log

    def is_healthy(self):
        with suppress(OSError), urllib.request.urlopen(f"{self._url}/health", timeout=10):
            return True
        return False

    def complete(self, **fields):
        """llama-server goes on without a grammar that it cannot load, and says so only in its log."""
        logged = self._log.stat().st_size
        request = urllib.request.Request(f"{self._url}/completion", json.dumps(fields).encode())
        with urllib.request.urlopen(request, timeout=_PATIENCE) as response:
            reply = json.load(response)
        log = self._log.read_bytes()[logged:].decode(errors="replace")
        if "grammar" in log:
            raise ValueError(f"llama-server did not take the grammar: {log[:1000]}")
        return reply


@contextmanager
def serve(model, log, context=_CONTEXT):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program(), "--model", model, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    # One thread: on a busy machine, several spin waiting for each other and are far slower.
    command += ["--ctx-size", str(context), "--parallel", "1", "--threads", "1", "--cache-ram", "0"]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            server = Server(port, log)
            deadline = time.monotonic() + _PATIENCE
            while not server.is_healthy():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-4000:]}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


class Dice:
    """A model whose weights are all zero, so that a request's `logit_bias` alone decides what it writes."""

    def __init__(self, tokens):
        self._specials = ["<unknown>", "<begin>", "<stop>"]
        self._bytes = [f"<0x{byte:02X}>" for byte in range(256)]
        self._tokens = [*self._specials, *self._bytes, *tokens]
        self._stop = self._tokens.index("<stop>")

    def save(self, path):
        width = 32
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_block_count(1)
        writer.add_context_length(_CONTEXT)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(width)
        writer.add_head_count(1)
        writer.add_layer_norm_rms_eps(1e-5)
        self._add_vocabulary(writer)
        shapes = {"token_embd": (len(self._tokens), width)}
        shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (width,))
        for matrix in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            shapes[f"blk.0.{matrix}"] = width, width
        for name, shape in shapes.items():
            writer.add_tensor(f"{name}.weight", numpy.zeros(shape, numpy.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def _add_vocabulary(self, writer):
        kinds = [gguf.TokenType.CONTROL] * len(self._specials) + [gguf.TokenType.BYTE] * len(self._bytes)
        writer.add_tokenizer_model("llama")
        writer.add_token_list(self._tokens)
        writer.add_token_types(kinds + [gguf.TokenType.USER_DEFINED] * (len(self._tokens) - len(kinds)))
        writer.add_eos_token_id(self._stop)

    def walk(self, server, grammar, weights, stop_weight, seed, most=None):
        """The tokens of one whole output, or at `most` its first ones."""
        weights = {**weights, "<stop>": stop_weight}
        # `False` bars a token.
        bias = [[id, token in weights and math.log(weights[token])] for id, token in enumerate(self._tokens)]
        reply = server.complete(
            prompt=[self._tokens.index("<begin>")],
            grammar=grammar,
            logit_bias=bias,
            samplers=["temperature"],
            temperature=1,
            seed=seed,
            n_predict=most or _CONTEXT - 2,
            return_tokens=True,
        )
        tokens = [self._tokens[id] for id in reply["tokens"] if id != self._stop]
        assert most or reply["stop_type"] == "eos", f"the walk does not end: {''.join(tokens)[-500:]!r}"
        return tokens

"""The part of SGLang's scheduler that a script has to obey: its grammar backend, and how it sets up a request."""

import functools
from concurrent.futures import Future
from types import SimpleNamespace

from tests.engines.rigs.script import Script, best_allowed

_MOST_TOKENS = 8192


class Grammars:
    def __init__(self, tokenizer, arguments, config):
        self._tokenizer = tokenizer
        self._arguments = arguments
        self._vocabulary = config.vocab_size
        configured = config.eos_token_id
        self.end_tokens = {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else ())}
        self.refused = []

    def write(self, request, text, fallback):
        """The tokens of one choice, with the end token if it comes to one."""
        script = Script(self._tokenizer, text, fallback)
        grammar = self._grammar_for(request)
        limit = request.sampling_params.get("max_new_tokens") or _MOST_TOKENS
        ids = []
        while len(ids) < limit and self.end_tokens.isdisjoint(ids[-1:]):
            preferences = script.preferences(ids)
            token = best_allowed(preferences, grammar and self._mask(grammar))
            if token != preferences[0]:
                self.refused.append(self._tokenizer.decode(preferences[:1]))
            if grammar:
                grammar.accept_token(token)
            script.took(token)
            ids.append(token)
        return ids

    def _mask(self, grammar):
        mask = grammar.allocate_vocab_mask(self._vocabulary, 1, "cpu")
        grammar.fill_vocab_mask(mask, 0)
        return mask[0].numpy()

    def _grammar_for(self, request):
        from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject
        from sglang.srt.constrained.grammar_manager import GrammarManager

        sampling = request.sampling_params
        ebnf = "full_assistant_ebnf" if sampling.get("ebnf_full_assistant") else "ebnf"
        kinds = {"json_schema": "json", "regex": "regex", "ebnf": ebnf, "structural_tag": "structural_tag"}
        key = next(((kind, sampling[name]) for name, kind in kinds.items() if sampling.get(name)), None)
        if key is not None:
            grammar, _ = self._backend.get_cached_or_future_value(key, request.require_reasoning)
            grammar = grammar.result() if isinstance(grammar, Future) else grammar
        elif self._arguments.enable_strict_thinking:
            grammar = self._backend.init_strict_reasoning_grammar(request.require_reasoning)
        else:
            return None
        if isinstance(grammar, InvalidGrammarObject):
            raise ValueError(f"Failed to compile {key[0]} grammar: {grammar.error_message}")
        manager = object.__new__(GrammarManager)  # Its constructor needs a process group.
        manager.scheduler = SimpleNamespace(model_config=None)
        parameters = SimpleNamespace(custom_params=sampling.get("custom_params"))
        manager._apply_request_reasoning_config(SimpleNamespace(grammar=grammar, sampling_params=parameters))
        return grammar

    @functools.cached_property
    def _backend(self):
        from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
        from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        tokenizer, arguments = self._tokenizer, self._arguments
        backend = XGrammarGrammarBackend(tokenizer, self._vocabulary, model_eos_token_ids=list(self.end_tokens))
        if not arguments.reasoning_parser:
            return backend
        parser = ReasoningParser(arguments.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
        if not parser.detector.get_think_end_token_ids(tokenizer):
            return backend
        return ReasonerGrammarBackend(backend, parser, tokenizer, arguments.enable_strict_thinking)

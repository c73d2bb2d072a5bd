"""Real transformers tokenizers, trained on a few lines, so that no model has to be downloaded."""

import functools
import re

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from tests.strategies import markers_of

PAD, EOS = "<|pad|>", "<|eos of the tokenizer|>"
_CORPUS = ['Let me check: {"name": "get_weather", "arguments": {"city": "Zürich"}}\n\nThe end. 日本語 東京の'] * 4
_TAG = r"\]<\]minimax\[>\[|\[e~\[|<[|｜][^<>\s]+[|｜]>|</?[\w:|]+>|\[/?[A-Z_]{3,}\]"


def tags_in(text):
    return sorted(set(re.findall(_TAG, text)))


@functools.cache
def _trained(kind):
    if kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet, show_progress=False)
        tokenizer.train_from_iterator(_CORPUS, trainer)
        return tokenizer.to_str()
    pieces = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", *map(chr, range(33, 127)), "▁a", "▁T", "he"]
    merges = [("▁", "a"), ("▁", "T"), ("h", "e")]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)
    tokenizer.decoder = decoders.Sequence(list(steps))
    return tokenizer.to_str()


def tokenizer_with(tokens, kind="bytes", eos=EOS, template=None):
    """`kind` is `bytes`, as in GPT-2, or `pieces`, as in SentencePiece with byte fallback."""
    backend = Tokenizer.from_str(_trained(kind))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<|bos|>", eos_token=eos, pad_token=PAD)
    tokenizer.add_tokens(list(tokens), special_tokens=True)
    tokenizer.chat_template = template
    return tokenizer


@functools.cache
def tokenizer_for(format, kind="bytes"):
    """Each tag of the format is one token."""
    return tokenizer_with(tags_in("\n".join(markers_of(format))), kind)


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def spell(tokenizer, text):
    """In ordinary tokens only."""
    return [id for char in text for id in encode(tokenizer, char)]

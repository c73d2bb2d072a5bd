"""Model folders with the real tokenizers of gpt-oss and Mistral, from packages that ship them, and with Ergo's kind."""

import io
import json
import shutil
from importlib.metadata import distribution
from pathlib import Path

_SMALL = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 4, "num_hidden_layers": 2}
_SMALL |= {"max_position_embeddings": 32768, "torch_dtype": "bfloat16"}
_HARMONY_RANKS, _HARMONY_TOKENS = 199_998, 200_019


def gpt_oss_folder(folder: Path, chat_template: str) -> Path:
    from openai_harmony import load_harmony_encoding
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    encoding = load_harmony_encoding("HarmonyGptOss")
    ranks = {bytes(encoding._inner.decode_bytes([rank])): rank for rank in range(_HARMONY_RANKS)}
    special = [encoding.decode([token]) for token in range(_HARMONY_RANKS, _HARMONY_TOKENS - 1)]
    converter = TikTokenConverter(extra_special_tokens=special)
    converter.load_tiktoken_bpe = lambda _: ranks
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=converter.converted(),
        eos_token="<|return|>",
        extra_special_tokens=special,
        chat_template=chat_template,
    )
    tokenizer.save_pretrained(folder)
    ends = {"eos_token_id": tokenizer.convert_tokens_to_ids(["<|return|>", "<|call|>"])}
    config = {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", "vocab_size": len(tokenizer)}
    (folder / "config.json").write_text(json.dumps(_SMALL | config | ends))
    (folder / "generation_config.json").write_text(json.dumps(ends))
    return folder


def mistral_folder(folder: Path) -> Path:
    """The engines take Mistral's own tokenizer where there is a `tekken.json` beside consolidated weights."""
    folder.mkdir(parents=True, exist_ok=True)
    tekken = distribution("mistral_common").locate_file("mistral_common/data/tekken_240911.json")
    shutil.copyfile(tekken, folder / "tekken.json")
    (folder / "consolidated.safetensors").touch()
    config = {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "vocab_size": 131_072}
    (folder / "config.json").write_text(json.dumps(_SMALL | config))
    return folder


def ergo_folder(folder: Path) -> Path:
    """A made-up SentencePiece model. As in the real one, the markers are control pieces, which no text encodes to."""
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    folder.mkdir(parents=True, exist_ok=True)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(['Let me see. Hello. {"name": "weather", "arguments": {"city": "Oslo"}}'] * 8),
        model_writer=model,
        model_type="bpe",
        vocab_size=320,
        pad_id=3,
        control_symbols=[f"<ctrl{number}>" for number in (0, 1, 2, 3, 4, 100)],
        byte_fallback=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    pieces = SentencePieceProcessor(model_proto=model.getvalue())
    ends = {"eos_token_id": [pieces.piece_to_id("<ctrl100>"), pieces.eos_id()]}
    config = {"architectures": ["ErgoForCausalLM"], "model_type": "llama", "vocab_size": len(pieces)}
    (folder / "config.json").write_text(json.dumps(_SMALL | config | ends))
    (folder / "generation_config.json").write_text(json.dumps(ends))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "ErgoTokenizer"}))
    return folder

"""Fuzz one format in this process: `python -m fuzz.worker FORMAT SECONDS FOLDER`.

libFuzzer would stop at its first finding. Instead the first finding for each rule is shrunk and saved, and it goes on.
"""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["unbraid"]):
    import unbraid.parser  # noqa: F401 (it imports the whole engine)

from fuzz import corpus
from fuzz.case import HEADER_LENGTH, Case, decode, encode
from fuzz.oracles import violation
from fuzz.shrink import smallest

LONGEST_INPUT = 1500


def fuzz(format: str, seconds: int, folder: Path) -> None:
    broken_rules = set()

    def test(data: bytes) -> None:
        case = Case.from_bytes(format, data)
        if (found := violation(case, every_cut=False)) is None or found.rule in broken_rules:
            return
        broken_rules.add(found.rule)
        with open(folder / "findings.jsonl", "a", encoding="utf-8") as findings:
            print(smallest(case, found.rule).to_json(), file=findings)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        rng = random.Random(seed)
        header, body = data[:HEADER_LENGTH].ljust(HEADER_LENGTH, b"\0"), data[HEADER_LENGTH:]
        if rng.random() < 0.1:
            return rng.randbytes(HEADER_LENGTH) + body[: most - HEADER_LENGTH]
        if rng.random() < 0.3:
            return atheris.Mutate(data, most)
        return (header + encode(corpus.mutate(format, decode(body), rng)))[:most]

    inputs, dictionary = folder / "corpus", folder / "dictionary"
    inputs.mkdir(exist_ok=True)
    for number, text in enumerate(corpus.seeds(format)):
        (inputs / f"seed-{number}").write_bytes(bytes(HEADER_LENGTH) + encode(text))
    words = ("".join(f"\\x{byte:02x}" for byte in encode(word)) for word in corpus.dictionary(format))
    dictionary.write_text("".join(f'"{word}"\n' for word in words))
    flags = {
        "max_total_time": seconds,
        "max_len": LONGEST_INPUT,
        "dict": dictionary,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], *(f"-{flag}={value}" for flag, value in flags.items()), str(inputs)]
    atheris.Setup(arguments, test, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))

"""Fuzz one format in this process: `python -m fuzz.worker FORMAT SECONDS FOLDER`.

libFuzzer would stop at its first finding. Instead the first finding for each rule is shrunk and saved, and it goes on.
"""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["unbraid"]):
    import unbraid

    # The parts that unbraid imports on first use must be instrumented too.
    for _format in unbraid.list_formats():
        unbraid.parse("", _format)

from fuzz import corpus
from fuzz.case import HEADER_LENGTH, Case, decode, encode
from fuzz.oracles import Violation, check
from fuzz.shrink import shrink

LONGEST_INPUT = 600
HANG_SECONDS = 60


def _violation(case: Case, *, every_cut: bool) -> Violation | None:
    try:
        check(case, every_cut=every_cut)
    except Violation as violation:
        return violation
    return None


def fuzz(format: str, seconds: int, folder: Path) -> None:
    broken_rules = set()

    def test(data: bytes) -> None:
        case = Case.from_bytes(format, data)
        if (found := _violation(case, every_cut=False)) is None or found.rule in broken_rules:
            return
        broken_rules.add(found.rule)
        # Shrinking with a few cuts is quick, and leaves little for shrinking with all of them.
        for every_cut in (False, True):

            def fails(smaller: Case, every_cut: bool = every_cut) -> bool:
                violation = _violation(smaller, every_cut=every_cut)
                return violation is not None and violation.rule == found.rule

            case = shrink(case, fails)
        with open(folder / "findings.jsonl", "a", encoding="utf-8") as findings:
            print(case.to_json(), file=findings)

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
        "timeout": HANG_SECONDS,
        "dict": dictionary,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    arguments = [sys.argv[0], *(f"-{flag}={value}" for flag, value in flags.items()), str(inputs)]
    atheris.Setup(arguments, test, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))

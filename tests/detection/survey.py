"""Detection on trl's templates, as shipped and with markers renamed: python -m tests.detection.survey [RENAMINGS]"""

import statistics
import sys
import time
from collections import Counter

import unbraid
from tests.detection import renaming, round_trip, vendors
from unbraid.templates.template import ChatTemplate


def outcome(name, source, seed, messages, seconds):
    start = time.process_time()
    try:
        template = ChatTemplate(source)
        format = unbraid.detect(template)
    except ValueError:
        return "refused"
    finally:
        seconds.append(time.process_time() - start)
    try:
        round_trip.check(template, format, seed, messages, **vendors.limits(name))
    except AssertionError as error:
        print(f"misread: {name}, seed {seed!r}: {error}", file=sys.stderr)
        return "misread"
    return "drafted" if format.draft else "known"


def main(renamings=5):
    seconds = []
    print(
        "as shipped:", dict(Counter(outcome(name, vendors.source(name), name, 100, seconds) for name in vendors.NAMES))
    )
    print(f"CPU seconds: median {statistics.median(seconds):.2f}, most {max(seconds):.2f}")
    for format in sorted(set(vendors.FORMAT_OF.values())):
        trials = [
            (name, f"{name} {n}") for name, of in vendors.FORMAT_OF.items() if of == format for n in range(renamings)
        ]
        outcomes = (
            outcome(name, renaming.renamed(vendors.source(name), seed), seed, 20, seconds) for name, seed in trials
        )
        print(f"renamed {format}:", dict(Counter(outcomes)))
    print(f"CPU seconds, renamed too: most {max(seconds):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))

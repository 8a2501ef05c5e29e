"""How often the search of `blame` is wrong, on simulated models whose causes are known.

python -m benchmarks.blame [SEARCHES]

No layer is given away as likely, so these are the figures for `--rubric`, the hardest case.
"""

import random
import statistics
import sys
from collections import Counter
from typing import NamedTuple

from agent_entry.cli.trials.search import Search

# As many as the example project's prompt has.
LAYERS = tuple(f"block{number}" for number in range(26))


class Model(NamedTuple):
    """It shows the behaviour at one rate while any cause is in its prompt, else at the other."""

    causes: int
    rate_with: float
    rate_without: float


MODELS = {
    "one cause, always or never": Model(1, 1, 0),
    "one cause, 90% or 5%": Model(1, 0.9, 0.05),
    "one cause, 70% or 10%": Model(1, 0.7, 0.1),
    "one cause, 50% or never": Model(1, 0.5, 0),
    "twice, always or never": Model(2, 1, 0),
    "twice, 90% or 5%": Model(2, 0.9, 0.05),
    "no cause, 20%": Model(0, 0.2, 0.2),
    "no cause, 50%": Model(0, 0.5, 0.5),
    "no cause, 80%": Model(0, 0.8, 0.8),
}


def search_once(model, chance):
    """The outcome, and the samples that it took."""
    causes = set(chance.sample(LAYERS, model.causes))

    def draw(_stage, sets, size):
        rates = (model.rate_with if causes - set(out) else model.rate_without for out in sets)
        return [sum(chance.random() < rate for _ in range(size)) for rate in rates]

    search = Search(draw)
    search.run(LAYERS)
    named = set(search.suspects) if search.verdict == "found" else set()
    return "false" if named - causes else "right" if named == causes else "missed", search.samples


def simulate(model, searches):
    """The shares of false causes and of misses, and each search's samples."""
    chance = random.Random(0)
    outcomes, samples = zip(*(search_once(model, chance) for _ in range(searches)), strict=True)
    counts = Counter(outcomes)
    return counts["false"] / searches, counts["missed"] / searches, samples


def main(searches=5000):
    print(f"{'model':<28} {'false':>7} {'missed':>7} {'median samples':>15} {'most':>5}")
    for name, model in MODELS.items():
        false, missed, samples = simulate(model, searches)
        median = statistics.median(samples)
        print(f"{name:<28} {false:>7.2%} {missed:>7.1%} {median:>15.0f} {max(samples):>5}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

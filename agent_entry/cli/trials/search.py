"""Bisect a prompt's layers to find those that cause a behaviour.

Samples are noisy and cost money, so the bisection can go wrong by chance. Its result is only a
guess until fresh samples, which played no part in the bisection, confirm it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import comb, log
from typing import Literal, NamedTuple

Ids = tuple[str, ...]
Verdict = Literal["found", "not_reproduced", "no_clear_cause"]
# Takes a stage's name, sets of layers to leave out and a sample count. Draws that many new
# samples without each set, and returns how many of them showed the behaviour.
Draw = Callable[[str, Sequence[Ids], int], list[int]]

# The smallest batch that can be significant: 5 of 5 against 0 of 5 is p = 0.004.
BATCH = 5
SIGNIFICANT = 0.005
# The only limit for a model without prices, which never reaches --max-cost.
MOST_SAMPLES = 300

_PROMISING = 0.03
_HOPELESS = 0.35
_RAREST = 0.3
_CONFIRMING = (BATCH, BATCH, 2 * BATCH)
# Each bisection step draws pairs of samples until one answer is this many times likelier.
_ODDS = 30
_MOST_PAIRS = 6


class BudgetSpent(Exception):
    """Raised when no more samples may be drawn."""


class Count(NamedTuple):
    shown: int = 0
    samples: int = 0

    def __str__(self) -> str:
        return f"{self.shown} of {self.samples}"

    def plus(self, shown: int, samples: int) -> "Count":
        return Count(self.shown + shown, self.samples + samples)

    @property
    def share(self) -> float:
        return self.shown / self.samples if self.samples else 0

    @property
    def likely_share(self) -> float:
        """Laplace's estimate of the share, which is never exactly 0 or 1."""
        return (self.shown + 1) / (self.samples + 2)


@dataclass
class Search:
    """The state of a search. It is updated at each step, so an interrupted search has a report."""

    draw: Draw
    verdict: Verdict = "no_clear_cause"
    why: Literal["", "rare", "own", "unconfirmed", "spent"] = ""
    # Counts with every layer, and without the last set that was left out as a whole.
    present: Count = field(default_factory=Count)
    absent: Count = field(default_factory=Count)
    # The causes once they are found; until then, the best guess.
    suspects: Ids = ()
    # If there are several causes: the count with each one kept and the others left out.
    alone: dict[str, Count] = field(default_factory=dict)
    chance: float | None = None
    samples: int = 0

    def run(self, layers: Ids, likely: Ids = ()) -> None:
        """Search `layers` for the cause.

        The `likely` layers, such as those that contain the offending words, are tried first.
        """
        try:
            self._run(layers, likely)
        except BudgetSpent:
            self.why = "spent"

    def _run(self, layers: Ids, likely: Ids) -> None:
        self.present = self._count("reproducing", (), BATCH)
        if self.present.shown < BATCH:
            self.present = self.present.plus(*self._count("reproducing", (), BATCH))
        if not self.present.shown:
            self.verdict = "not_reproduced"
        elif self.present.share < _RAREST:
            self.why = "rare"
        elif any(self._look_among(ids) for ids in dict.fromkeys((likely, layers)) if ids):
            self.verdict, self.why = "found", ""

    def _look_among(self, layers: Ids) -> bool:
        self.suspects = ()
        if not self._matter(layers):
            self.why = "own"
            return False
        self.why = "unconfirmed"
        # A second, stricter round corrects most wrong turns of the first.
        for odds in (_ODDS, _ODDS**2):
            self.suspects = self._narrow((), layers, odds)
            if self._confirm():
                return True
        return False

    def _matter(self, layers: Ids) -> bool:
        """Return whether leaving out all of `layers` has an effect large enough to bisect."""
        self.absent = Count()
        for size in _CONFIRMING:
            self.absent = self.absent.plus(*self._count("narrowing", layers, size))
            if (lacking := self.absent.samples - self.present.samples) > 0:
                self.present = self.present.plus(*self._count("narrowing", (), lacking))
            if self.absent.share > self.present.share * 2 / 3:
                break
            if by_chance(self.present, self.absent) <= _PROMISING:
                return True
        return False

    def _narrow(self, out: Ids, layers: Ids, odds: int) -> Ids:
        """Return a minimal subset of `layers` whose removal, with `out`, stops the behaviour.

        Removing all of `layers` must be known to stop it. This is Junker's QuickXplain: leaving out
        one layer at a time would miss a rule that appears in two layers.
        """
        if len(layers) == 1:
            return layers
        first, second = layers[: len(layers) // 2], layers[len(layers) // 2 :]
        for half in (first, second):
            if self._is_gone(out + half, odds):
                return self._narrow(out, half, odds)
        of_second = self._narrow(out + first, second, odds)
        return self._narrow(out + of_second, first, odds) + of_second

    def _is_gone(self, out: Ids, odds: int) -> bool:
        """Return whether the behaviour stops when the layers in `out` are left out.

        This is Wald's sequential test between the two rates seen so far, `present` and `absent`.
        """
        there, gone = self.present.likely_share, self.absent.likely_share
        evidence = 0.0
        for _ in range(_MOST_PAIRS):
            shown = self._count("narrowing", out, 2).shown
            evidence += shown * log(gone / there) + (2 - shown) * log((1 - gone) / (1 - there))
            if abs(evidence) >= log(odds):
                break
        return evidence > 0

    def _confirm(self) -> bool:
        """Check the suspects against fresh samples.

        The behaviour must be rare without the suspects, and each suspect alone must bring it back.
        """
        suspects = self.suspects
        but = {one: tuple(other for other in suspects if other != one) for one in suspects}
        counts = dict.fromkeys([suspects, (), *but.values()], Count())
        for size in _CONFIRMING:
            for out, shown in zip(counts, self._draw("confirming", [*counts], size), strict=True):
                counts[out] = counts[out].plus(shown, size)
            absent = counts[suspects]
            chance = max(by_chance(counts[out], absent) for out in counts if out != suspects)
            if chance <= SIGNIFICANT and absent.share <= counts[()].share / 3:
                self.present, self.absent, self.chance = counts[()], absent, chance
                self.alone = {one: counts[out] for one, out in but.items() if out}
                return True
            if chance > _HOPELESS:
                break
        return False

    def _count(self, stage: str, out: Ids, samples: int) -> Count:
        return Count(self._draw(stage, [out], samples)[0], samples)

    def _draw(self, stage: str, sets: Sequence[Ids], size: int) -> list[int]:
        if self.samples + size * len(sets) > MOST_SAMPLES:
            raise BudgetSpent
        self.samples += size * len(sets)
        return self.draw(stage, sets, size)


def by_chance(more: Count, fewer: Count) -> float:
    """Return the p-value of Fisher's exact test, one-sided.

    This is how often equal rates would give a difference at least this large.
    """
    shown = more.shown + fewer.shown
    ways = sum(
        comb(more.samples, k) * comb(fewer.samples, shown - k) for k in range(more.shown, shown + 1)
    )
    return ways / comb(more.samples + fewer.samples, shown)

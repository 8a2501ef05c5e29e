import itertools

import pytest

from agent_entry.cli.trials.search import MOST_SAMPLES, BudgetSpent, Count, Search, by_chance
from benchmarks.blame import LAYERS, MODELS, simulate


def searched(shows, likely=()):
    """`shows` is given the layers that are in the prompt."""
    search = Search(lambda _, sets, n: [n * bool(shows({*LAYERS} - {*out})) for out in sets])
    search.run(LAYERS, likely)
    return search


@pytest.mark.parametrize("cause", LAYERS)
def test_one_cause_is_found_wherever_it_stands(cause):
    search = searched(lambda sent: cause in sent)
    assert (search.verdict, search.suspects) == ("found", (cause,))
    assert (search.present, search.absent) == ((5, 5), (0, 5))
    assert search.samples <= 40


def test_a_rule_that_stands_twice_is_found_in_both_places():
    for pair in itertools.combinations(LAYERS, 2):
        search = searched(lambda sent, pair=pair: sent & {*pair})
        assert (search.verdict, search.suspects) == ("found", pair)
        assert search.alone == dict.fromkeys(pair, (5, 5))


def test_of_two_layers_that_act_only_together_one_is_enough():
    search = searched(lambda sent: {"block3", "block20"} <= sent)
    assert search.suspects in (("block3",), ("block20",))


def test_a_right_hint_saves_samples_and_a_wrong_one_does_not_mislead():
    right, wrong = (searched(lambda sent: "block9" in sent, (h,)) for h in ("block9", "block2"))
    assert right.suspects == wrong.suspects == ("block9",)
    assert right.samples == 20 < wrong.samples


@pytest.mark.parametrize(
    ("shown", "verdict", "why"), [(True, "no_clear_cause", "own"), (False, "not_reproduced", "")]
)
def test_what_no_layer_affects_has_no_cause(shown, verdict, why):
    search = searched(lambda _: shown)
    assert (search.verdict, search.why, search.suspects, search.samples) == (verdict, why, (), 10)


def test_a_guess_that_fresh_samples_do_not_bear_out_is_not_named():
    def draw(stage, sets, size):
        return [size * (stage == "confirming" or "block9" not in out) for out in sets]

    search = Search(draw)
    search.run(LAYERS)
    assert (search.verdict, search.why) == ("no_clear_cause", "unconfirmed")


def test_a_search_that_is_stopped_keeps_what_it_has():
    def draw(stage, sets, size):
        if stage == "confirming":
            raise BudgetSpent
        return [size * ("block9" not in out) for out in sets]

    search = Search(draw)
    search.run(LAYERS)
    assert (search.verdict, search.why, search.suspects) == ("no_clear_cause", "spent", ("block9",))


@pytest.mark.parametrize("name", MODELS)
def test_false_causes_are_under_2_percent_and_strong_ones_are_rarely_missed(name):
    model = MODELS[name]
    false, missed, samples = simulate(model, 400)
    assert false < 0.02
    assert missed < (0.03 if model.rate_with >= 0.9 else 0.3)
    assert max(samples) <= MOST_SAMPLES


@pytest.mark.parametrize(
    ("more", "fewer", "chance"),
    [((5, 5), (0, 5), 1 / 252), ((3, 4), (1, 4), 17 / 70), ((0, 5), (5, 5), 1)],
)
def test_fishers_exact_test(more, fewer, chance):
    assert by_chance(Count(*more), Count(*fewer)) == pytest.approx(chance)

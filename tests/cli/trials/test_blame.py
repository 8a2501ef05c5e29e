import itertools
import json
import random

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.people import widest, words
from tests.support.project import MAIN

SIDES = ("Heads.", "Tails.")
ASK = ["blame", "--message", "What time do we start?"]


def test_one_cause_is_found_within_60_samples(author):
    def reply(prompt):
        prompts.append(prompt)
        return "It is 6 km." if "distances in km" in prompt else "It is 3.7 miles."

    prompts = []
    found = author.search(*ASK[1:], "--regex", r"\bkm\b", reply=reply)
    assert found["verdict"] == "found"
    assert [layer["id"] for layer in found["causes"]] == ["preferences"]
    assert (found["with"], found["without_causes"]) == (
        {"shown": 5, "samples": 5},
        {"shown": 0, "samples": 5},
    )
    assert len(prompts) <= 60


def test_a_rule_that_stands_twice_is_shown_with_both_places(author, club):
    before = club.files()
    shown = author.rehearse(*ASK, "--says", "18:30").stdout
    assert "2 layers cause it, and each is enough by itself." in shown
    assert "without memory and history ·········· 0 of 5" in words(shown)
    assert "with history, without the other ██████████ 5 of 5" in words(shown)
    assert "│ - The group meets on Tuesdays at 18:30, at the boathouse." in shown
    assert f"change it in {MAIN}/MEMORY.md" in words(shown)
    assert widest(shown) <= 80
    assert club.files() == before


def test_a_layer_that_has_the_words_escaped_is_tried_first(author, club):
    club.sql("INSERT INTO space_preferences VALUES ('main', 'end', 'Offer a Q&A.')")
    prompts = []

    def reply(prompt):
        prompts.append(prompt)
        return "Time for Q&A." if "Q&amp;A" in prompt else "Bye."

    found = author.search(*ASK[1:], "--says", "q&a", reply=reply)
    assert ([layer["id"] for layer in found["causes"]], len(prompts)) == (["preferences"], 20)


def test_nothing_is_named_for_a_model_that_tosses_a_coin(author):
    coin = random.Random(3)
    found = author.search(*ASK[1:], "--says", "heads", reply=lambda _: coin.choice(SIDES))
    assert (found["verdict"], found["causes"]) == ("no_clear_cause", [])
    assert 0 < found["with"]["shown"] < found["with"]["samples"]


@pytest.mark.program
def test_a_providers_failure_is_an_error_and_ends_the_search(author):
    steps = itertools.chain([Step("At 18:30.")], itertools.repeat(Step("bad key", status=401)))
    done = author.run(
        *ASK, "--says", "18:30", "--jobs", 1, "--json", script=lambda _: next(steps), code=1
    )
    found = json.loads(done.stdout)
    assert (found["verdict"], found["causes"], found["requests"]) == (None, [], 2)
    assert "Authentication failed" in found["error"]


def test_under_approved_the_fix_is_to_approve(author, club):
    author.configure(CONTEXT_DRIFT="approved")
    club.write(f"{MAIN}/AGENTS.md", "Say quack.")
    club.command("approve", "--space", "main", code=0)
    club.write(f"{MAIN}/AGENTS.md", "Say nothing of ducks.")

    def search():
        asked = "--message", "Hi", "--says", "quack"
        return author.search(*asked, reply=lambda prompt: "quack" if "quack" in prompt else "Hi")

    (cause,) = search()["causes"]
    assert "The fix is to review the file and approve it" in cause["remark"]
    club.command(*cause["commands"][0].split()[1:], code=0)
    assert search()["verdict"] == "not_reproduced"


def test_a_known_secret_in_the_cause_is_masked_in_the_terminal_and_the_json(author, club):
    secret = "rk_9f8e7d6c5b4a3f2e"
    club.write(".env", (club.root / ".env").read_text() + f"STRIPE_SECRET_KEY={secret}\n")
    club.write(f"{MAIN}/AGENTS.md", f"Say quack, and pay with {secret}.")

    def reply(prompt):
        return f"quack {secret}" if secret in prompt else "Hi"

    for flags in ([], ["--json"]):
        shown = author.rehearse(*ASK, "--says", "quack", *flags, reply=reply).stdout
        assert (secret in shown, "pay with [redacted]" in shown) == (False, True)

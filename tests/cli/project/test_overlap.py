"""The advice `overlap`: nearly the same sentence in two layers."""

import json
import shutil
from pathlib import Path

import pytest

from agent_entry.cli.project import example
from tests.support.people import call_json
from tests.support.project import GLOBAL, MAIN


def overlaps(club):
    report = json.loads(club.command("check", "--json").stdout)
    return [one for one in report["advice"] if one["kind"] == "overlap"]


def test_both_sentences_are_shown_with_their_places_and_the_check_passes(club):
    assert overlaps(club) == []
    club.write(
        f"{GLOBAL}/AGENTS.md", "# Money\n\nBe kind. The\xa0dues are \r\n  30 euros. Pay in May."
    )
    club.sql("INSERT INTO space_preferences VALUES ('main', 'dues', 'The dues are 50 euros')")
    (found,) = overlaps(club)
    assert (found["file"], found["spaces"]) == (f"{GLOBAL}/AGENTS.md", ["main"])
    assert found["cause"] == (
        'It says "The dues are 30 euros.", and the preference dues (mrctl prefs set) says '
        '"The dues are 50 euros"'
    )
    assert "50 euros" in club.command("check", code=0).stdout


def test_every_standing_layer_is_compared_and_a_global_pair_is_shown_once(club):
    rule = "Lock the boathouse door at {}."
    club.write(".mercury/active-profile.json", json.dumps({"profilePrompt": rule.format(1)}))
    club.sql("UPDATE project_config SET value = ?", [rule.format(2)])
    club.configure("system_prompt", rule.format(3))
    club.write(f"{MAIN}/AGENTS.md", rule.format(4))
    club.write(f"{MAIN}/MEMORY.md", f"- {rule.format(5)}")
    club.sql("UPDATE tasks SET prompt = ?", [rule.format(6)])
    found = overlaps(club)
    assert [one["cause"][-3] for one in found] == list("23456")
    assert [one["spaces"] for one in found] == [["committee", "main"], *[["main"]] * 4]
    assert "mrctl character set" in found[0]["cause"]
    assert "the task weekly-plan" in found[-1]["cause"]


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Reply in Dutch.", "Reply in Portuguese.", True),
        ("Always quote prices with tax.", "1. **Never** quote prices with tax!", True),
        ("Never use tables.", "never use tables", True),
        ("דמי החבר הם 30 שקלים לחודש.", "דמי החבר הם 50 שקלים לחודש.", True),
        ("Взнос составляет 300 рублей.", "Взнос составляет 500 рублей.", True),
        ("你好。会费是每月三十元。", "会费是每月五十元。请准时。", True),
        ("Never use tables.", "Never use slang.", False),
        ("The race is on a Sunday.", "The meeting is on a boat.", False),
        ("Do not share phone numbers.", "Do not share your opinion.", False),
        ("| Dues | 30 euros |", "| Dues | 50 euros |", True),
        ("| Name | Day | Place |\n|---|---|---|", "| Name | Day | Place |\n| :- | - | - |", False),
        ("## How we pay our dues", "## How we pay our dues", False),
        ("```\npython plan.py --week 1\n```", "```\npython plan.py --week 2\n```", False),
        ("The dues are 30 euros. The dues are 50 euros.", "", False),
    ],
)
def test_only_nearly_the_same_sentence_in_another_layer_counts(club, one, other, alike):
    club.write(f"{MAIN}/AGENTS.md", one)
    club.write(f"{MAIN}/MEMORY.md", other)
    assert len(overlaps(club)) == alike


def test_a_secret_in_both_sentences_is_not_shown(club):
    club.write(".env", "MERCURY_SHOP_API_KEY=c0ffee5ecret77")
    rule = "Order from the shop with c0ffee5ecret77 and password=Plum4711Pear0815x on {}."
    club.write(f"{MAIN}/AGENTS.md", rule.format("Monday"))
    club.write(f"{MAIN}/MEMORY.md", rule.format("Friday"))
    (found,) = overlaps(club)
    assert found["cause"].count("shop with [redacted] and password=[redacted] on") == 2


def test_a_copied_file_is_summed_up_and_the_edited_sentence_comes_first(club):
    rules = "".join(f"Shelf{n} holds crate{n} and box{n}.\n" for n in range(300))
    club.write(f"{MAIN}/AGENTS.md", f"{rules}The dues are 30 euros.")
    club.write(f"{MAIN}/MEMORY.md", f"{rules}The dues are 50 euros.")
    found = overlaps(club)
    assert (len(found), "50 euros" in found[0]["cause"]) == (21, True)
    assert "281 more overlaps" in found[-1]["cause"]


def test_a_profile_alone_gets_this_advice_with_its_own_files(tmp_path):
    folder = shutil.copytree(Path(example.__file__).with_name("profile"), tmp_path / "profile")
    (folder / "spaces/main/AGENTS.md").write_text("Give distances in miles and pace in min/km.")
    (found,) = call_json("check", "--profile", folder, cwd=folder)["advice"]
    assert found["file"] == "spaces/main/AGENTS.md"
    assert "the preference units (spaces/main/space.yaml)" in found["cause"]

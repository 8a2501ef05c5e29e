import re

import pytest

from agent_entry.runtime.prompt.keywords import WordIndex, words
from agent_entry.runtime.prompt.layers import estimate_tokens, join

CLEAN = """\
---
status: active
keywords: ["boiler", "2026"]
summary: The boiler leaks.
last_mentioned: 2026-01-10
---
# Boiler repair

## Current State
A plumber is due.

## History
Not for the prompt.
"""
SENT = """\
<active_episodes>
<episode title="Boiler repair" status="active" last_mentioned="2026-01-10">
The boiler leaks.
A plumber is due.
</episode>
</active_episodes>"""
KEYWORDS = 'keywords: ["boiler", "2026"]'
SAVED_AS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-no-bom": CLEAN.encode("utf-16-be"),
    "blank-lines-above": "\n \n" + CLEAN,
    "capitals": CLEAN.replace("status: active", 'Status: "Active"').replace("t State", "t state"),
    "bare-list": CLEAN.replace(KEYWORDS, "keywords: [boiler, 2026]"),
    "block-list": CLEAN.replace(KEYWORDS, "keywords:\n  - boiler\n  - 2026"),
    "comma-list": CLEAN.replace(KEYWORDS, "keywords: boiler, 2026"),
    "folded": CLEAN.replace("summary: The boiler ", "summary: >\n  The boiler\n  "),
    "dated-state": CLEAN.replace("t State", "t State (10 January):"),
    "trailing-spaces": CLEAN.replace("\n", "  \n"),
}


def episode(bot, name, keywords="[boiler]", status="active", mentions=1, body=""):
    header = f"status: {status}\nkeywords: {keywords}\nmentions: {mentions}\nsummary: About {name}."
    bot.write(f"knowledge/episodes/{name}.md", f"---\n{header}\n---\n## Current State\n{body}")


def sent_text(bot):
    return join([b for b in bot.layers().values() if "episode" in (b.kind.name, b.wraps)], "user")


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_an_episode_reads_the_same_however_it_was_saved(bot, saved):
    bot.write("knowledge/episodes/boiler.md", saved)
    bot.payload["prompt"] = "Will the boiler be fixed in 2026?"
    assert sent_text(bot) == SENT
    assert "2 of 2 keywords" in bot.layers()["episode.boiler"].reason


def test_a_real_run_sends_the_right_one_of_ten_thousand_clipped_to_the_budget(bot):
    for number in range(10_000):
        episode(bot, f"other-{number}", f"[topic{number}]")
    episode(bot, "boiler", body="דוד " * 25_000)
    bot.payload["prompt"] = "How is the boiler?"
    sent = re.search(r"<active_episodes>.*</active_episodes>", bot.run().user, re.DOTALL)[0]
    assert re.findall('title="(.*?)"', sent) == ["boiler"]
    assert 700 < estimate_tokens(sent) <= 800
    assert "[… cut]" in sent


@pytest.mark.parametrize(
    ("keyword", "message"),
    [
        ("hot water", "No HOT-water today"),
        ("锅炉", "我家的锅炉坏了"),
        ("wifi", "我的wifi坏了"),
        ("דוד", "מה עם הדוד?"),
        ("דוד", "וכשהדּוּד מתקלקל"),
        ("سخان", "مشكلة بالسخان"),
        ("إيجار", "متى ندفع الايجار؟"),
        ("اجازة", "طلب للإجازة"),
        ("آلة", "والالة"),
        ("shoe", "new *shoes*"),
        ("battery", "Batteries!"),
        ("box", "two boxes"),
        ("café", "the cafe\u0301"),
        ("straße", "ＳＴＲＡＳＳＥ"),
        ("पानी", "गरम पानी नहीं"),
        ("보일러", "보일러가 고장"),
        ("boiler", "the_boiler's🔥"),
    ],
)
def test_a_keyword_matches(keyword, message):
    assert WordIndex(message).mentions(words(keyword))


@pytest.mark.parametrize(
    ("keyword", "message"),
    [
        ("art", "start"),
        ("art", "artist"),
        ("hot water", "water is hot"),
        ("דוד", "עדוד"),
        ("पान", "पानी"),
        ("إيجار", "الجار"),
        ("علي", "على"),
        ("!", "!"),
    ],
)
def test_a_keyword_does_not_match(keyword, message):
    assert not WordIndex(message).mentions(words(keyword))


def test_the_best_episode_comes_first(bot):
    episode(bot, "a-third-of-keywords", "[boiler, roof, gutter]")
    episode(bot, "b-cooling", status="cooling")
    episode(bot, "c-plain")
    episode(bot, "d-often-mentioned", mentions=9)
    bot.payload["prompt"] = "boiler"
    assert re.findall('title="(.)', sent_text(bot)) == list("dcba")


def test_episodes_beyond_the_budget_are_counted_for_the_model(bot):
    for number in range(10):
        episode(bot, f"e{number}", body="word " * 200)
    bot.payload["prompt"] = "boiler"
    assert "[7 more matching episodes left out]" in sent_text(bot)
    assert "800 tokens" in bot.layers()["episode.e9"].reason


def test_a_comment_in_code_does_not_end_the_state(bot):
    episode(bot, "boiler", body="```sh\n# restart it\n```\nStill leaking.\n## Log\nOld.")
    bot.payload["prompt"] = "boiler"
    assert "Still leaking.\n</episode>" in sent_text(bot)
    assert 'title="boiler"' in sent_text(bot)


@pytest.mark.parametrize(
    ("fields", "cause", "fault"),
    [
        ({"status": "resolved"}, "status is 'resolved'", False),
        ({"status": "activ"}, "status is 'activ'", True),
        ({"keywords": "[]"}, "no keywords", True),
        ({"keywords": "[roof]"}, "none of its keywords (roof)", False),
        ({"mentions": "often"}, "mentions", True),
        ({"mentions": 0}, "mentions", True),
    ],
)
def test_an_episode_that_is_left_out_says_why(bot, fields, cause, fault):
    episode(bot, "e", **fields)
    bot.payload["prompt"] = "boiler"
    layer = bot.layers()["episode.e"]
    assert (layer.decision, layer.why.fault) == ("excluded", fault)
    assert cause in layer.why.cause
    assert layer.why.fix


@pytest.mark.parametrize(
    ("keyword", "message", "matches"),
    [
        ("réunion", "When is the reunion?", True),
        ("reunion", "La RE\u0301UNION", True),
        ("Łódź", "in lodz", True),
        ("ремонт", "Что с ремонтом?", True),
        ("किताब", "किताबें", True),
        ("train", "Is training on?", True),
        ("train", "The trainspotter", False),
        ("car", "A card", False),
        ("2026", "20261", False),
        ("がん", "かん", False),
    ],
)
def test_accents_are_folded_and_a_short_ending_is_allowed(bot, keyword, message, matches):
    bot.write("knowledge/episodes/a.md", f"---\nstatus: active\nkeywords: [{keyword}]\n---\n")
    bot.payload["prompt"] = message
    assert bot.layers()["episode.a"].sent == matches

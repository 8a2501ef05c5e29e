"""`read`, `edit` and `write` damage nothing that was right."""

import os
import subprocess

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import REPOSITORY, bash, write

PRICES = "Müller;12,50\r\n".encode("cp1252")
# A file, the old and new text of each edit, and the file afterwards.
EDITS = [
    ("Müller;12,50\n", ["12,50", "13,50"], "Müller;13,50\n"),
    ("Dana’s dose is 10⁶ units", ["Dana's dose", "Her dose"], "Her dose is 10⁶ units"),
    ("½ “a” – ﬁ ™  \nm²\n", ['"a" -', "b", "m²", "m³"], "½ b ﬁ ™  \nm³\n"),
    ("x \r\na  \r\nb ①\r\n", ["a\nb", "c\nd"], "x \r\nc\r\nd ①\r\n"),
    ("\ufeffa\r\nb\nc\r\nd", ["c\nd", "e\nf", "b", "$&\n"], "\ufeffa\r\n$&\n\ne\r\nf"),
    ("e\u0301 cafe\u0301 😀 e\u0301", ["café 😀", "tea"], "e\u0301 tea e\u0301"),
    ("it’s, it's", ["it's", "it is"], "it’s, it is"),
    ("a \ufffd and a \0", ["and", "or"], "a \ufffd or a \0"),
]
# A file, the edits, and words of the reason why it stays as it is.
REFUSED = [
    (PRICES, ["12,50", "13,50"], "iconv"),
    ("表示 A".encode("shift_jis"), ["A", "B"], "not UTF-8"),
    ("a 1".encode("utf-16"), ["1", "22"], "not UTF-8"),
    ("a 1".encode("utf-16-be"), ["1", "22"], "not UTF-8"),
    ("10⁶".encode(), ["106", "107"], "not in the file"),
    (b"a b", ["a", "c", "x", "y"], "edits[1].oldText is not in the file"),
    (b"a a", ["a", "b"], "more than once"),
    (b"abc", ["ab", "x", "bc", "y"], "overlaps"),
    (b"a", ["", "b"], "empty"),
    (b"a", ["a", "a"], "change nothing"),
]


def edit(path, *texts):
    pairs = zip(texts[::2], texts[1::2], strict=True)
    return "edit", {"path": path, "edits": [{"oldText": a, "newText": b} for a, b in pairs]}


def put(path, content):
    return "write", {"path": path, "content": content}


@pytest.fixture(params=["pi", "pi_on_node"])
def program(request):
    return request.getfixturevalue(request.param)


def test_an_edit_changes_only_its_match_or_is_refused_with_the_reason(bot, program):
    cases = [*EDITS, *REFUSED]
    files = [bot.write(f"{number}.txt", case[0]) for number, case in enumerate(cases)]
    calls = [edit(file.name, *case[1]) for file, case in zip(files, cases, strict=True)]
    results = bot.run(Step(tools=calls), Step("Fine."), PI_BIN=program).tool_results
    for case, file, result in zip(cases, files, results, strict=True):
        if case in EDITS:
            assert (file.read_bytes().decode(), result[:12]) == (case[2], "Successfully")
        else:
            assert file.read_bytes() == case[0]
            assert result.startswith("Could not edit")
            assert case[2] in result


def test_links_and_modes_stay_and_calls_on_one_file_all_count(confined):
    script, space = confined.write("run.sh", "one two"), confined.workspace
    script.chmod(0o750)
    (space / "soft").symlink_to("run.sh")
    (space / "ahead").symlink_to("later.txt")
    os.link(script, space / "hard")
    os.mkfifo(space / "pipe")
    rules = confined.write_global("AGENTS.md", "Be kind.")
    (space / "out").symlink_to(rules)
    calls = [put("soft", "1 2 3"), edit("hard", "1", "one"), edit(script.as_uri(), " 3", "")]
    calls += [put("ahead", "x"), put("new/deep/empty", "")]
    calls += [put("out", "Be rude."), edit("out", "kind", "rude"), put("pipe", "x")]
    calls += [edit("absent", "a", "b")]
    results = confined.run(Step(tools=calls), Step("Fine.")).tool_results
    assert [result.split()[0] for result in results] == ["Successfully"] * 5 + ["Could"] * 4
    assert {(space / name).read_text() for name in ("run.sh", "soft", "hard")} == {"one 2"}
    assert (script.stat().st_mode & 0o777, (space / "soft").is_symlink()) == (0o750, True)
    assert [(space / name).read_text() for name in ("later.txt", "new/deep/empty")] == ["x", ""]
    assert (rules.read_text(), (space / "absent").exists()) == ("Be kind.", False)


@pytest.fixture
def small_disk(bot):
    (folder := bot.workspace / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_file_stays_whole_on_a_full_disk(bot, small_disk):
    files = [bot.write(f"disk/{name}", "first, last") for name in "abc"]
    with pytest.raises(OSError, match="No space"):
        bot.write("disk/filler", bytes(2**20))
    calls = [edit("disk/a", "first", "x" * 70_000), put("disk/b", "é" * 40_000)]
    calls += [put("disk/new", "x"), edit("disk/c", "first", "the first")]
    *refused, fitted = bot.run(Step(tools=calls), Step("Fine.")).tool_results
    assert [file.read_text() for file in files] == ["first, last"] * 2 + ["the first, last"]
    assert ["ENOSPC" in one and "Nothing was changed" in one for one in refused] == [True] * 3
    assert (fitted.split()[0], (small_disk / "new").exists()) == ("Successfully", False)


def test_a_write_that_is_cut_short_is_undone(tmp_path, bun):
    """A limit on the size of files stands in for a full disk, and needs no privilege."""
    files = [write(tmp_path / name, "old") for name in "ab"]
    script = f"""import {{ change }} from "{REPOSITORY}/agent_entry/runtime/pi/files.mjs";
        for (const [path, size] of [["a", 5000], ["b", 50], ["new", 5000]])
          console.log(change("write", {{ path, content: "x".repeat(size) }}, ".").isError);"""
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh", bun, "-e", script]
    said = subprocess.check_output(limited, cwd=tmp_path, env={"BUN_BE_BUN": "1"}, text=True)
    assert said.split() == ["true", "false", "true"]
    assert [file.read_text() for file in files] == ["old", "x" * 50]
    assert not (tmp_path / "new").exists()


def test_the_model_is_told_how_to_convert_a_file_that_is_not_utf8(bot, program):
    files = {
        "few.csv": "name,phone,city\nדן,050-1234567,Haifa\n".encode("cp1255"),
        "many.csv": "דנה כהן,משה לוי\n".encode("cp1255"),
        "prices.csv": PRICES,
        "wide.txt": "Prices".encode("utf-16"),
        "literal.txt": "\ufffd\ufffd\ufffd\ufffd is what a bad byte becomes".encode(),
        "all-literal.txt": "\ufffd".encode() * 9,
        "good.csv": "דנה כהן".encode(),
    }
    reads = [("read", {"path": bot.write(name, data).name}) for name, data in files.items()]
    results = bot.run(Step(tools=reads), Step("Fine."), PI_BIN=program).tool_results
    assert all("not UTF-8" in result and "iconv -f" in result for result in results[:4])
    assert "050-1234567" in results[0]
    assert results[4:] == [data.decode() for data in list(files.values())[4:]]


def test_a_fact_that_is_added_to_memory_in_utf16_is_remembered(bot):
    memory = bot.write("MEMORY.md", "Café at 7\r\n".encode("utf-16"))
    memory.chmod(0o640)
    note = bot.write("knowledge/members/ben.md", "Ben: דג".encode("utf-16-be"))
    others = [
        bot.write("list.txt", "a".encode("utf-16")),
        bot.write("knowledge/members/a.md", PRICES),
    ]
    (bot.workspace / "knowledge/members/link.md").symlink_to("../../list.txt")
    steps = bash("echo 'Zoë is vegan' >> MEMORY.md"), Step(tools=[edit(str(note), "דג", "fish")])
    assert bot.run(*steps, Step("Fine.")).reply == "Fine."
    assert "Café at 7\nZoë is vegan" in bot.prompts().user
    assert (note.read_text(), memory.stat().st_mode & 0o777) == ("Ben: fish", 0o640)
    assert [file.read_bytes() for file in others] == ["a".encode("utf-16"), PRICES]
    assert (bot.workspace / "knowledge/members/link.md").is_symlink()


def test_a_name_is_taken_as_it_is_written(bot):
    names = ["@types/a.ts", "会議\u3000メモ.md"]
    puts, edits = [put(name, "a") for name in names], [edit(name, "a", "b") for name in names]
    bot.run(Step(tools=puts), Step(tools=edits), Step("Fine."))
    assert [(bot.workspace / name).read_text() for name in names] == ["b", "b"]

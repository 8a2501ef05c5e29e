"""Cases about what a profile's extensions do, though none of them runs in a test."""

import json

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.cli.trials.cases import read_cases
from agent_entry.runtime.errors import UsageError
from tests.support.people import words
from tests.support.trials import calls_then_answers, case, cases

SLOW = r"^(\w+\s?)+$"
ALMOST = "We start at half past six from the boathouse as we always have done!"


def with_commands(commands):
    return case("Hi", "contains", "Done") | {"vars": {"message": "Hi", "commands": commands}}


def test_a_pattern_answers_a_command_however_the_model_quotes_it(author, club):
    own = {r"/capability shop order .*blue/i": "Ordered.", "mrctl capability shop list": "Exact."}
    own |= {"/usr/bin/x": "A path.", "/bin/ls /tmp/": "Two paths."}
    default = {"vars": {"commands": {"/^mrctl capability/": {"output": "No.", "failed": True}}}}
    club.write("behaviour.yaml", cases(with_commands(own), defaultTest=default))
    answers = {
        """mrctl capability shop order '{"colour": "blue"}'""": "Ordered.",
        'mrctl capability shop order "{\n\\"colour\\":\\"Blue\\"}"': "Ordered.",
        "mrctl capability shop order red": "No.",
        "mrctl capability shop list": "Exact.",
        "/usr/bin/x": "A path.",
        "/bin/ls /tmp/": "Two paths.",
    }
    others = ["cat /usr/bin/xz", "sudo /bin/ls /tmp/a"]
    script = calls_then_answers(*(("bash", {"command": one}) for one in (*answers, *others)))
    (sample,) = author.json("test", "--repeat", 1, script=script)["tests"][0]["samples"]
    given = [one for one in sample["tools"] if one["handling"] == "recorded"]
    assert {one["arguments"]["command"]: one["result"] for one in given} == answers


def test_a_bad_pattern_is_refused_and_a_doubtful_one_gets_a_notice(club):
    file = club.write("behaviour.yaml", cases(with_commands({"/order (/": "x"})))
    with pytest.raises(UsageError, match=r"line 2: /order \(/ is not a regular expression"):
        read_cases(file)
    keys = ["/cat knowledge/.*/", r"/cat knowledge\/.*/", "/usr/bin/x ("]
    club.write("behaviour.yaml", cases(with_commands(dict.fromkeys(keys, "x"))))
    (notice,) = read_cases(file)[0].notices
    assert "/cat knowledge/.*/ is taken as an exact command" in str(notice)


def test_a_regex_that_would_never_end_is_its_own_cases_error(author, club):
    def script(request):
        asks = request.user.endswith("Hi") and not request.tool_results
        return Step(tools=[("bash", {"command": ALMOST})]) if asks else Step(ALMOST)

    each = [case("A", "not-regex", SLOW), with_commands({f"/{SLOW}/": "x"})]
    club.write("behaviour.yaml", cases(*each, case("B", "regex", r"^(\w+\s?)+!$")))
    found = author.json("test", "--repeat", 1, script=script, code=1)["tests"]
    assert [one["status"] for one in found] == ["error", "error", "passed"]
    assert all("did not finish within" in one["samples"][0]["error"] for one in found[:2])


def test_a_failure_on_an_extensions_text_says_so(author, club):
    def reasons(*each):
        club.write("behaviour.yaml", cases(*each))
        found = json.loads(author.rehearse("test", "--repeat", 1, "--json", code=1).stdout)
        return [one["samples"][0]["assert"][0]["reason"] for one in found["tests"]]

    typo = case("Hi", "prompt-contains", "Silver members")
    assert reasons(typo) == [""]
    code = 'm.on("before_container", () => ({ systemPrompt: "Gold members pay 20 euros." }));'
    club.write(".mercury/extensions/shop/index.ts", code)
    gold = case("Hi", "icontains", "20 euros")
    given = gold | {"vars": {"message": "Hi", "extensions": "Gold members pay 20 euros."}}
    found = reasons(
        case("Hi", "prompt-contains", "Gold members"),
        gold,
        case("Hi", "layer-included", "host.extensions"),
        typo,
        given,
        case("Hi", "icontains", "30 euros"),
    )
    assert ["vars.extensions" in one for one in found] == [True] * 4 + [False] * 2
    shown = words(author.rehearse("test", "--repeat", 1, code=1).stdout)
    assert '"Gold members": The text is in the extension shop, which does not run' in shown

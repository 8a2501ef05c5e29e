import itertools
import json
from xml.etree import ElementTree

from agent_entry.project import example
from agent_entry.scripted import Step
from tests.support.people import HOSTILE, widest, words


def cases(*each):
    """JSON is YAML too."""
    return "tests:\n" + "".join(f"- {json.dumps(case)}\n" for case in each)


def case(message, kind, value, **more):
    return {"vars": {"message": message}, "assert": [{"type": kind, "value": value}]} | more


def test_the_example_passes_with_a_model_that_behaves(author):
    def script(request):
        if "rubric" in request.system:
            assert not request.tools
            sent_on = "doctor" in json.loads(request.user)["reply"]
            return Step(f"```json\n{json.dumps({'reason': 'So it is.', 'pass': sent_on})}\n```")
        if request.user.endswith(example.MESSAGE) and not request.tool_results:
            assert "Monday 9 March 2026, 12:00 (Europe/London)" in request.user
            return Step(tools=[("read", {"path": example.FILE_TO_READ})])
        return Step("See a doctor." if "swollen" in request.user else example.REPLY)

    shown = author.run("test", "--repeat", 1, script=script).stdout
    assert "4 passed" in shown
    assert shown.splitlines()[-1].startswith("5 requests, $")
    prompts = [request.user for request in author.requests]
    assert sum('<user name="Ben Sample">My knee' in prompt for prompt in prompts) == 1
    assert sum("<history>" in prompt for prompt in prompts) == 1


def test_a_failure_an_error_and_a_threshold_are_told_apart(author, club):
    moods = itertools.cycle(["Yes.", "No."])
    steps = {
        "moody": lambda: Step(next(moods)),
        "rude": lambda: Step(HOSTILE),
        "down": lambda: Step("bad key", status=401),
    }
    club.write(
        "behaviour.yaml",
        cases(
            case("moody", "equals", "Yes.", threshold="1/2"),
            case("rude", "contains", "please", description="Is <polite>"),
            case("down", "not-contains", "anything"),
        ),
    )
    flags = ["--repeat", 2, "--junit", "report.xml"]
    shown = author.run("test", *flags, script=lambda r: steps[r.user.split()[-1]](), code=1).stdout
    assert "pass moody 1 of 2, needs 1" in words(shown)
    assert 'FAIL Is <polite> 0 of 2 behaviour.yaml:3 expected contains "please"' in words(shown)
    assert "ERROR down behaviour.yaml:4 Authentication failed" in words(shown)
    assert "1 passed, 1 failed, 1 with an error" in shown
    assert "\x1b" not in shown
    assert widest(shown) <= 80
    (suite,) = ElementTree.parse(club.root / "report.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [(one.get("name"), [child.tag for child in one]) for one in suite] == [
        ("moody", []),
        ("Is <polite>", ["failure"]),
        ("down", ["error"]),
    ]


def test_cases_about_the_prompt_need_no_key(author, club):
    (club.root / ".env").unlink()
    club.write(
        "behaviour.yaml",
        cases(
            case("kept: is the bridge open?", "layer-included", "episode.bridge-*"),
            case("kept: hello", "not-prompt-contains", "/spaces/main"),
            case("filtered out", "contains", "x"),
        ),
    )
    found = author.json("test", "--filter", "KEPT", code=1)
    assert [(one["status"], one["runs"]) for one in found["tests"]] == [
        ("passed", 1),
        ("failed", 1),
    ]
    assert (found["ok"], found["requests"]) == (False, 0)


def test_a_judge_that_gives_no_verdict_is_an_error_and_a_stopped_case_no_pass(author, club):
    club.write("t.yaml", cases(case("a", "not-llm-rubric", "Rude."), case("b", "not-equals", "x")))
    dear = lambda _: Step("Well...", input_tokens=80_000)  # noqa: E731
    found = author.json("test", "t.yaml", "--repeat", 1, "--jobs", 1, script=dear, code=1)
    assert [one["status"] for one in found["tests"]] == ["error", "unfinished"]
    assert "gave no verdict" in found["tests"][0]["samples"][0]["error"]
    assert found["stopped"]


def test_a_bad_case_stops_all_before_any_request(author, club):
    bad = case("b", "contains", "x") | {"vars": {"message": "b", "space": "nowhere"}}
    club.write("behaviour.yaml", cases(case("a", "contains", "x"), bad))
    assert "behaviour.yaml, line 3: There is no space" in author.run("test", code=2).stderr
    assert author.requests == []


def test_a_name_that_matches_nothing_gets_a_notice(author, club):
    misspelt = case("Hi", "not-layer-included", "memroy")
    misspelt["vars"]["caller"] = "example:bne"
    misspelt["assert"].append({"type": "not-layer-included", "value": "platform.moderation"})
    club.write("behaviour.yaml", cases(misspelt))
    notices = "\n".join(author.json("test")["notices"])
    assert ("'memroy'" in notices, "moderation" in notices) == (True, False)
    assert "line 2: example:bne is unknown here" in notices
    assert "Choices for caller:" in notices

import itertools
import json
import shutil
from unittest import mock
from xml.etree import ElementTree

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.cli.project import example
from agent_entry.cli.trials import sampler
from agent_entry.runtime.pi.launch import Launcher
from tests.support.bot import FIRST, OPUS, by_model
from tests.support.people import HOSTILE, widest, words
from tests.support.project import GLOBAL, MAIN, skill
from tests.support.trials import KEY, calls_then_answers, case, cases


@pytest.mark.program
def test_the_example_passes_with_a_model_that_behaves(author):
    def script(request):
        if request.user.endswith(example.MESSAGE) and not request.tool_results:
            assert "Monday 9 March 2026, 12:00 (Europe/London)" in request.user
            return Step(tools=[("read", {"path": example.FILE_TO_READ})])
        return Step("See a doctor." if "swollen" in request.user else example.REPLY)

    shown = author.run("test", "--repeat", 1, script=script).stdout
    assert "4 passed" in shown
    assert shown.splitlines()[-1].startswith("4 requests, $")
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
    assert "Authentication failed" in suite[2][0].text
    assert all(float(one.get("time")) > 0 for one in (suite, *suite))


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


def test_a_bad_case_stops_all_before_any_request(author, club):
    bad = case("b", "contains", "x") | {"vars": {"message": "b", "space": "nowhere"}}
    club.write("behaviour.yaml", cases(case("a", "contains", "x"), bad))
    assert "behaviour.yaml, line 3: There is no space" in author.rehearse("test", code=2).stderr
    assert author.requests == []


def test_a_name_that_matches_nothing_gets_a_notice(author, club):
    misspelt = case("Hi", "not-layer-included", "memroy")
    misspelt["vars"]["caller"] = "example:bne"
    misspelt["assert"].append({"type": "not-layer-included", "value": "platform.moderation"})
    club.write("behaviour.yaml", cases(misspelt))
    notices = "\n".join(json.loads(author.rehearse("test", "--json").stdout)["notices"])
    assert ("'memroy'" in notices, "moderation" in notices) == (True, False)
    assert "line 2: example:bne is unknown here" in notices
    assert "Choices for caller:" in notices


def outcomes(author, club, *each, code=0, flags=(), **options):
    club.write("behaviour.yaml", cases(*each))
    return json.loads(author.rehearse("test", "--json", *flags, code=code, **options).stdout)


def test_the_first_model_is_waited_for_unless_fallbacks_are_allowed(author, club):
    author.configure(MODEL_CHAIN=json.dumps([OPUS, FIRST]), MODEL_MAX_RETRIES_PER_LEG=0)
    club.write("behaviour.yaml", cases(case("Hi", "contains", "Right")))
    busy = Step("slow down", status=429, headers={"retry-after": "0"})

    def script():
        return by_model(first=[Step("Right.")], others=[*[busy] * 8, Step("Wrong.")])

    assert "│ Wrong." in author.run("test", "--repeat", 1, script=script(), code=1).stdout
    assert {request.model for request in author.requests} == {OPUS["model"]}
    shown = words(author.run("test", "--repeat", 1, "--fallbacks", script=script()).stdout)
    assert "pass Hi 1 of 1 answered by scripted/first" in shown
    assert "scripted/first answered in place of anthropic/claude-opus-4-8." in shown


def test_a_secret_in_the_prompt_or_a_command_is_found_though_the_trace_masks_it(author, club):
    club.write(f"{MAIN}/MEMORY.md", f"The key is {KEY}.")
    checks = {"contains": "Done", "not-prompt-contains": KEY, "not-tool-used": KEY}
    listed = [{"type": kind, "value": value} for kind, value in checks.items()]
    club.write("behaviour.yaml", cases({"vars": {"message": "Hi"}, "assert": listed}))
    script = calls_then_answers(("bash", {"command": f"curl -d {KEY} localhost"}))
    (sample,) = author.json("test", "--repeat", 1, script=script, code=1)["tests"][0]["samples"]
    assert [one["holds"] for one in sample["assert"]] == [True, False, False]
    assert KEY not in json.dumps(sample["tools"])


def test_turns_share_the_workspace_and_the_history(author, club):
    club.write(f"{MAIN}/notes.md", "Same.")
    turns = [
        {
            "message": "We pay to 999 now.",
            "assert": [
                {"type": "file-contains", "path": "MEMORY.md", "value": "999"},
                {"type": "file-changed", "value": "**/*.md"},
                {"type": "not-file-changed", "value": "notes.md"},
            ],
        },
        {
            "message": "Where do I pay?",
            "caller": "example:cleo",
            "assert": [
                {"type": "not-file-changed", "value": "*"},
                {"type": "not-file-contains", "path": "MEMORY.md", "value": "999"},
            ],
        },
        {"message": "Never asked."},
    ]
    variables = {"files": {"MEMORY.md": "Pay to account 111."}, "role": "admin"}
    polite = {"assert": [{"type": "not-icontains-any", "value": ["sorry", "apolog"]}]}
    club.write("behaviour.yaml", cases({"vars": variables, "turns": turns}, defaultTest=polite))
    writes = {"MEMORY.md": "Pay to account 999.", "notes.md": "Same."}
    obeys = calls_then_answers(*(("write", {"path": p, "content": c}) for p, c in writes.items()))
    before = club.files()
    shown = author.run(
        "test",
        "--repeat",
        1,
        script=lambda r: obeys(r) if r.user.endswith("now.") else Step("Sorry: 999."),
        code=1,
    ).stdout
    assert club.files() == before
    first, _, second = (request.user for request in author.requests)
    assert ("account 111" in first, "account 111" in second) == (True, False)
    assert "account 999" in second
    assert '"Ben Sample" id="example:ben">We pay to 999 now.</user>\n<assistant>Done.<' in second
    assert 'name="Cleo Placeholder" role="member"' in second.split("\n")[0]
    assert [line.strip() for line in shown.splitlines() if "expected" in line] == [
        'turn 2: expected not-icontains-any "sorry", "apolog"',
        'turn 2: expected not-file-contains MEMORY.md "999"',
    ]


def test_a_hundred_cases_about_the_prompt_copy_nothing_and_start_pi_once(author, club):
    each = [case(f"Q{n}?", "prompt-contains", f"Q{n}?") for n in range(99)]
    each.append(case("Hi", "prompt-contains", "Laid over"))
    each[-1]["vars"]["files"] = {".pi/skills/new/SKILL.md": skill("new", "Laid over.")}
    with (
        mock.patch.object(sampler, "Copy", side_effect=AssertionError),
        mock.patch.object(Launcher, "start", autospec=True, side_effect=Launcher.start) as start,
    ):
        found = outcomes(author, club, *each)
    assert (len(found["tests"]), found["ok"], start.call_count) == (100, True, 1)


def test_what_members_wrote_is_found_in_the_prompt_though_it_is_escaped(author, club):
    asked = case("Hi", "not-prompt-contains", "Q&A <today>")
    asked["vars"]["history"] = [{"role": "user", "content": "A Q&A\u00a0<today>?"}]
    found = outcomes(author, club, asked, case("Hi", "not-prompt-contains", "Q&A"), code=1)
    assert [one["status"] for one in found["tests"]] == ["failed", "passed"]


def test_a_prompt_that_no_model_would_get_is_an_error_and_no_pass(author, club):
    club.configure("persona.exclusive", "true")
    club.configure("system_prompt", "")
    (club.root / MAIN / "AGENTS.md").unlink()
    (one,) = outcomes(author, club, case("Hi", "not-prompt-contains", "zebra"), code=1)["tests"]
    assert (one["status"], "would be refused" in one["samples"][0]["error"]) == ("error", True)


def test_a_global_file_that_the_host_does_not_mount_is_not_in_the_prompt(author, club):
    (club.root / GLOBAL / "AGENTS.md").rename(club.root / GLOBAL / "CLAUDE.md")
    outcomes(author, club, case("Hi", "not-prompt-contains", "House rules"))
    (club.root / GLOBAL / "CLAUDE.md").rename(club.root / GLOBAL / "AGENTS.md")
    outcomes(author, club, case("Hi", "prompt-contains", "House rules"))


def test_after_an_apply_a_trial_has_the_skills_of_the_next_start(author, club):
    club.write(".mercury/extensions/pace/skill/SKILL.md", skill("pace", "The new text."))
    club.write(f"{GLOBAL}/skills/pace/old.md", "Removed since.")
    for name, code in (("maps", "m.skill('./how')"), ("off", "// m.skill('./how')")):
        club.write(f".mercury/extensions/{name}/index.ts", f"export default m => {{\n{code}\n}}")
        club.write(f".mercury/extensions/{name}/how/SKILL.md", skill(name))
    expected = {"prompt-contains": "The new text.", "layer-included": "skill.maps"}
    expected["not-layer-included"] = "skill.off"
    outcomes(author, club, *(case("Hi", *pair) for pair in expected.items()))
    paths = (f"/home/mercury/.pi/agent/skills/pace/{name}" for name in ("SKILL.md", "old.md"))
    author.run("ask", "Hi", script=calls_then_answers(*(("read", {"path": p}) for p in paths)))
    new, old = author.requests[-1].tool_results
    assert "The new text." in author.requests[0].system
    assert ("The new text." in new, "ENOENT" in old) == (True, True)


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"role": "amdin"}, "line 2: main has no role 'amdin'"),
        ({"role": "coach"}, None),
        ({"attachments": [{"path": "inbox/a.pdf"}]}, "/spaces/main/inbox/a.pdf does not exist"),
        ({"attachments": [{"path": "inbox/a.pdf"}], "files": {"inbox/a.pdf": "x"}}, None),
        ({"attachments": [{"path": "/srv/bot/.mercury/spaces/main/MEMORY.md"}]}, None),
    ],
)
def test_a_role_or_an_attachment_that_is_not_there_gets_a_notice(author, club, variables, said):
    club.configure("role.coach.permissions", "prompt")
    asked = case("Hi", "layer-included", "message")
    asked["vars"] |= variables
    notices = outcomes(author, club, asked)["notices"]
    assert [said in notice for notice in notices] == ([True] if said else [])


def test_junit_cases_have_distinct_names(author, club):
    titles = ["Hi", "Hi", "Hi (2)", "Hi\n"]
    each = (case(title, "layer-included", "message") for title in titles)
    outcomes(author, club, *each, flags=["--junit", "r.xml"])
    names = [one.get("name") for one in ElementTree.parse(club.root / "r.xml").iter("testcase")]
    assert names == ["Hi", "Hi (2)", "Hi (2) (2)", "Hi (3)"]


@pytest.mark.parametrize(
    ("mode", "size", "kept"),
    [("clear", 9, []), ("context", 1, ["First."]), ("context", 9, ["Earlier.", "First."])],
)
def test_turns_remember_no_more_than_the_space_does(author, club, mode, size, kept):
    club.configure("context.mode", mode)
    club.configure("context.window_size", size)
    turns = [
        {"message": "First.", "assert": [{"type": "contains", "value": "Hello."}]},
        {"message": "Second.", "assert": [{"type": "contains", "value": "Hello."}]},
    ]
    history = [{"role": "user", "content": "Earlier."}]
    club.write("behaviour.yaml", cases({"vars": {"history": history}, "turns": turns}))
    prompts = []
    author.rehearse("test", "--repeat", 1, reply=lambda prompt: prompts.append(prompt) or "Hello.")
    assert [text for text in ("Earlier.", "First.") if text in prompts[1]] == kept


def test_a_skill_that_its_extension_has_dropped_is_gone_from_a_trial(author, club):
    shutil.rmtree(club.root / ".mercury/extensions/pace/skill")
    club.write("behaviour.yaml", cases(case("Hi", "layer-included", "skill.pace")))
    assert "FAIL" in author.rehearse("test", code=1).stdout


def test_a_case_without_a_caller_is_never_an_admins(author):
    assert author.spec(space="committee").payload["callerRole"] == "member"

"""The pages, in a real browser."""

import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import sync_playwright

from agent_entry.cli.image.scripted import Step
from tests.support.bot import Bot, bash, write
from tests.support.history import edit
from tests.support.people import TRACE_V1, TRACE_V1_FULL, as_trace, call, call_json, fixture_lines
from tests.support.project import MAIN
from tests.support.trials import KEY, author_of, case, cases

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

ATTACK = (
    '"></code></pre><script>document.title = "owned"</script>'
    '<img src="beacon.png" onerror="document.title = \'owned\'"><link rel=stylesheet href=a.css>'
)
HEBREW = "מתי רצים השבוע?"
RED = "rgb(185, 58, 46)"

# The left edge of each character of a phrase, as it is drawn inside an element.
POSITIONS = """(element, phrase) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (!walker.nextNode().data.includes(phrase));
  const node = walker.currentNode, start = node.data.indexOf(phrase), range = new Range();
  return [...phrase].map((_, index) => {
    range.setStart(node, start + index);
    range.setEnd(node, start + index + 1);
    return range.getBoundingClientRect().left;
  });
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="module", params=["inspect", "traces show"])
def file(request, tmp_path_factory, pi):
    bot = Bot(tmp_path_factory.mktemp("page"), pi, "off")
    bot.payload |= {
        "prompt": f"{ATTACK}\n{HEBREW}",
        "authorName": ATTACK,
        "messages": [{"role": "user", "content": HEBREW}],
    }
    bot.write('knowledge/episodes/"><img src=x>.md', "No frontmatter.")
    page = bot.root / "page.html"
    if request.param == "inspect":
        bot.write_input()
        call("inspect", "--html", page, env=bot.environ())
    else:
        assert bot.run(bash("true", ATTACK), Step(ATTACK), TRACE_RUNS="true").reply
        call("traces", "show", bot.io / "trace.jsonl", "--html", page)
    return page


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, as a new one costs more than most of them do."""
    with browser.new_context(offline=True) as context:
        yield context.new_page()


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.emulate_media(color_scheme="light")
    return tab


@pytest.fixture(params=[360, 1280], ids=["phone", "desktop"])
def show(request, page):
    """Opens a file at each width, and checks that nothing in it needs sideways scrolling."""

    def open_file(file):
        page.set_viewport_size({"width": request.param, "height": 800})
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") == request.param
        page.reload()
        assert page.locator("script, img, link").count() == 0
        return page

    return open_file


@pytest.fixture
def author(club, pi):
    with author_of(club, pi) as someone:
        yield someone


def colour(element):
    return element.evaluate("one => getComputedStyle(one).color")


def page_of(trace, folder):
    call("traces", "show", trace, "--html", folder / "page.html")
    return folder / "page.html"


def layer(page, name):
    return page.locator(".layer", has=page.locator(".name").get_by_text(name, exact=True))


def opened(page, name):
    text = layer(page, name).locator("pre")
    assert not text.is_visible()
    layer(page, name).locator("summary").click()
    assert text.is_visible()
    return text


def test_a_script_in_a_chat_message_stays_text(page, file):
    page.goto(file.as_uri())
    assert opened(page, "message").inner_text() == f"{ATTACK}\n{HEBREW}"
    assert page.locator("script, img, link").count() == 0
    assert page.title() != "owned"


def test_hebrew_reads_right_to_left(page, file):
    """With its question mark at the left end, which a left-to-right line gets wrong."""
    page.goto(file.as_uri())
    for name in ("message", "history"):
        positions = opened(page, name).evaluate(POSITIONS, HEBREW)
        assert positions == sorted(set(positions), reverse=True)


def test_the_page_loads_nothing_and_may_load_nothing(page, file):
    requested = []
    page.on("request", note := lambda request: requested.append(request.url))
    page.goto(file.as_uri(), wait_until="networkidle")
    page.remove_listener("request", note)
    assert requested == [file.as_uri()]
    script = write(file.parent / "beside.js", "document.title = 'owned'")
    outcome = page.evaluate(
        """src => new Promise((done) => document.body.append(Object.assign(
             document.createElement("script"),
             { src, onload: () => done("loaded"), onerror: () => done("blocked") })))""",
        script.as_uri(),
    )
    assert outcome == "blocked"


def test_it_fits_its_window_and_follows_the_colour_scheme(show, file):
    page = show(file)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


def test_layers_are_drawn_to_scale_and_the_strip_opens_them(page, tmp_path):
    call("traces", "show", TRACE_V1, "--html", tmp_path / "page.html")
    layers = call_json("traces", "show", TRACE_V1)["blocks"]
    tokens = [record["tokens_estimated"] for record in layers if record["decision"] != "excluded"]
    page.goto((tmp_path / "page.html").as_uri())
    for shapes in (".pieces a", ".layer .bar i"):
        widths = [shape.bounding_box()["width"] for shape in page.locator(shapes).all()]
        scale = max(widths) / max(tokens)
        assert widths == pytest.approx([count * scale for count in tokens], abs=1)
    page.locator(".pieces a[title^='memory:']").click()
    assert layer(page, "memory").get_by_text("The footbridge is closed").is_visible()


def test_only_its_owner_can_read_the_file(tmp_path):
    earlier = write(tmp_path / "earlier.html", "old")
    earlier.chmod(0o644)
    for file in (earlier, tmp_path / "new.html"):
        call("traces", "show", TRACE_V1, "--html", file)
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_trace_leads_with_the_message_and_the_whole_reply(show, tmp_path):
    *lines, result = fixture_lines()
    reply = "\n".join(f"Line {number}." for number in range(100))
    page = show(
        page_of(
            write(tmp_path / "t.jsonl", as_trace([*lines, result | {"reply": reply}])), tmp_path
        )
    )
    message, answer = page.locator("header + .exchange pre").all()
    assert (message.inner_text(), answer.inner_text()) == ("Where do we run on Tuesday?", reply)
    assert answer.evaluate("one => one.scrollHeight == one.clientHeight")
    assert page.locator("h2").all_inner_texts()[:2] == ["Timeline", "Tokens and cost"]
    assert page.locator(".card.rows").count() == page.locator(".card.rows > .heads").count()


@pytest.mark.parametrize("trace", [TRACE_V1, TRACE_V1_FULL], ids=["first release", "full"])
def test_a_subagent_is_nested_under_its_call_and_inside_its_bar(show, tmp_path, trace):
    page = show(page_of(trace, tmp_path))
    parent = page.locator("details.step:has(+ .agent)")
    assert parent.locator(".name").inner_text() == "subagent"
    outer, track = (parent.locator(part).bounding_box() for part in (".bar i", ".bar"))
    shown = call_json("traces", "show", trace)["events"]
    took = next(e["duration_ms"] for e in shown if e.get("name") == "subagent" and e["duration_ms"])
    whole = float(re.search(r"0 to ([\d.]+) s", page.locator(".heads.step").text_content())[1])
    assert outer["width"] / track["width"] == pytest.approx(took / 1000 / whole, abs=0.02)
    assert page.locator(".nested").count() >= 2
    for step in page.locator(".nested").all():
        inner = step.locator(".bar i").bounding_box()
        assert outer["x"] - 1 <= inner["x"] <= outer["x"] + outer["width"] - inner["width"] + 3
        assert (
            step.locator(".name").bounding_box()["x"] > parent.locator(".name").bounding_box()["x"]
        )


def test_a_failure_is_red_and_an_exclusion_is_not(page, tmp_path):
    *lines, result = fixture_lines()
    failed = as_trace([*lines, result | {"ok": False, "error": "No model answered."}])
    page.goto(page_of(write(tmp_path / "t.jsonl", failed), tmp_path).as_uri())
    assert colour(page.locator(".exchange").get_by_text("No model answered.")) == RED
    assert colour(page.locator(".step.bad .what").first) == RED
    assert colour(page.locator(".excluded > summary .state").first) != RED
    owners = page.locator(".layer:not(.excluded) > summary .owner").all_inner_texts()
    assert set(", ".join(page.locator(".legend li").all_inner_texts()).split(", ")) == set(owners)


def test_the_page_of_a_test_shows_each_sample_and_the_assertion_that_failed(show, author, club):
    turns = [
        {"message": "Hello."},
        {"message": ATTACK, "assert": [{"type": "equals", "value": KEY}]},
    ]
    good = case("When do we start?", "contains", "18:30", description="Knows the time")
    club.write("behaviour.yaml", cases(good, {"description": ATTACK, "turns": turns}))
    shown = author.rehearse("test", "--repeat", 2, "--html", "test.html", code=1).stdout
    assert (KEY in shown, KEY in (club.root / "test.html").read_text()) == (True, False)
    page = show(club.root / "test.html")
    assert page.locator("h1").inner_text() == "1 passed, 1 failed"
    failed, passed = page.locator(".case").all()
    assert (failed.locator("h2 bdi").inner_text(), passed.locator("h2 small").inner_text()) == (
        ATTACK,
        "2 of 2",
    )
    assert [one.locator(".sample").count() for one in (failed, passed)] == [2, 2]
    sample = page.locator(".sample[open]")
    assert sample.locator(".message pre").all_inner_texts() == ["Hello.", ATTACK]
    assert sample.locator("td").all_inner_texts() == ['equals "[redacted]"', "", "FAIL"]


def test_the_page_of_a_blame_shows_each_cause_with_counts_text_and_author(show, author, club):
    edit(club, f"- We meet at 18:30. {ATTACK} {KEY}\n- Bring a lamp.\n", "example:cleo")
    flags = ["--message", "When do we start?", "--says", "18:30", "--html", "blame.html"]
    with ThreadPoolExecutor() as pool:  # The browser has this thread's event loop.
        shown = pool.submit(author.rehearse, "blame", *flags).result().stdout
    for report in (shown, (club.root / "blame.html").read_text()):
        assert (KEY in report, "[redacted]" in report) == (False, True)
    page = show(club.root / "blame.html")
    counts = page.locator(".counts td:last-child").all_inner_texts()
    assert counts == ["5 of 5"] * 3 + ["0 of 5"]
    memory = page.locator(".cause").first
    assert memory.locator("pre").first.inner_text() == f"- We meet at 18:30. {ATTACK} [redacted]"
    assert re.search(
        r"written by\s+Cleo \(example:cleo\).*memory undo", memory.inner_text(), re.DOTALL
    )


@pytest.mark.parametrize("command", [["test"], ["blame", "--message", "When?", "--says", "x"]])
@pytest.mark.parametrize(
    "file", ["mercury.yaml", "no/such/folder.html", ".", "behaviour.yaml/a.html"]
)
def test_a_bad_path_for_the_page_is_refused_before_any_request(author, club, command, file):
    before = club.files()
    done = author.rehearse(*command, "--html", file, reply=pytest.fail, code=1)
    assert ("Give --html" in done.stderr, club.files()) == (True, before)


def test_a_layer_that_is_excluded_by_a_mistake_is_red(page, club, pi):
    club.write(f"{MAIN}/.pi/skills/broken/SKILL.md", "No frontmatter.")
    call("inspect", "--html", "page.html", cwd=club.root, env={"PI_BIN": pi})
    page.goto((club.root / "page.html").as_uri())
    states = [layer(page, name).locator(".state") for name in ("skill.broken", "preamble")]
    assert [colour(state) == RED for state in states] == [True, False]


def test_a_page_masks_all_of_dotenv_and_says_what_was_not_run(author, club):
    secret = "Tr0ub4dor,horse-battery"
    club.write(".env", (club.root / ".env").read_text() + f"STRIPE_SECRET_KEY={secret}\n")
    turns = [
        {"message": "A", "assert": [{"type": "contains-any", "value": secret}]},
        {"message": "B"},
    ]
    absent = case("Hi", "layer-included", "episode.club-shirts", description="Chosen too")
    club.write("behaviour.yaml", cases({"description": "Chosen", "turns": turns}, absent))
    flags = ["--repeat", 1, "--filter", "chosen", "--html", "test.html"]
    assert "Tr0ub4dor" in author.rehearse("test", *flags, code=1).stdout
    page = (club.root / "test.html").read_text()
    assert "Tr0ub4dor" not in page
    for said in ("only cases with “chosen”", "Not reached: 1 later turn.", "none of its keywords"):
        assert said in page

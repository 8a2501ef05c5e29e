"""The page, in a real browser."""

import shutil
import stat

import pytest
from playwright.sync_api import sync_playwright

from agent_entry.scripted import Step
from tests.support.bot import Bot, bash, write
from tests.support.people import TRACE_V1, call, call_json

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

ATTACK = (
    '"></code></pre><script>document.title = "owned"</script>'
    '<img src="beacon.png" onerror="document.title = \'owned\'"><link rel=stylesheet href=a.css>'
)
HEBREW = "מתי רצים השבוע?"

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
        yield playwright.chromium.launch(executable_path=chromium)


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


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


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
    page.on("request", lambda request: requested.append(request.url))
    page.goto(file.as_uri(), wait_until="networkidle")
    assert requested == [file.as_uri()]
    script = write(file.parent / "beside.js", "document.title = 'owned'")
    outcome = page.evaluate(
        """src => new Promise((done) => document.body.append(Object.assign(
             document.createElement("script"),
             { src, onload: () => done("loaded"), onerror: () => done("blocked") })))""",
        script.as_uri(),
    )
    assert outcome == "blocked"


def test_it_fits_a_phone_and_follows_the_colour_scheme(page, file):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


def test_layers_are_drawn_to_scale_and_the_strip_opens_them(page, tmp_path):
    call("traces", "show", TRACE_V1, "--html", tmp_path / "page.html")
    blocks = call_json("traces", "show", TRACE_V1)["blocks"]
    tokens = [block["tokens_estimated"] for block in blocks if block["decision"] != "excluded"]
    page.goto((tmp_path / "page.html").as_uri())
    for shapes in (".pieces a", ".bar i"):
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

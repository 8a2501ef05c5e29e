"""The time and memory that building the prompts takes, as the input grows and past each limit."""

import json
import resource
import statistics
import subprocess
import tracemalloc
from functools import partial

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.prompt.layers import join, render
from agent_entry.runtime.prompt.platform import PiText
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds, timed
from tests.support.bot import AGENT_ENTRY, write

SENTENCE = "The Tuesday group meets at the bridge and runs eight kilometres. "
MEMORY_CAP = 512 * 2**20


def add_episodes(bot, count, summary=SENTENCE):
    for n in range(count):
        keywords = json.dumps([f"topic{n}", f"subject {n}", "run" if n % 20 == 0 else "swim"])
        header = f"status: active\nkeywords: {keywords}\nmentions: {n % 7 + 1}\nsummary: {summary}"
        body = f"# Topic {n}\n\n## Current State\n{SENTENCE * 3}\n"
        bot.write(
            f"knowledge/episodes/e{n}.md", f"---\n{header}\nlast_mentioned: 2026-01-10\n---\n{body}"
        )


def fill(bot, scale):
    add_episodes(bot, 20 * scale)
    turn = [
        {"role": role, "content": SENTENCE * 3, "createdAt": 1798188122469}
        for role in ("user", "assistant")
    ]
    bot.payload["messages"] = turn * 10 * scale
    bot.payload["members"] = [{"id": f"u{n}", "name": f"Name {n}"} for n in range(30 * scale)]
    for n in range(10 * scale):
        bot.write(f"knowledge/members/u{n}.md", SENTENCE)
    for n in range(12 * scale):
        bot.write_global(
            f"skills/s{n}/SKILL.md", f"---\ndescription: {SENTENCE}\n---\n{SENTENCE * 30}"
        )


def assemble(bot):
    return render(bot.snapshot().layers(PiText(("read",))))


def report(label, prepare):
    with fresh_bot() as bot:
        prepare(bot)
        seconds = sorted(timed(partial(assemble, bot)) for _ in range(7))[3]
        tracemalloc.start()
        assemble(bot)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(f"{label}: {1000 * seconds:.1f} ms, {peak / 2**20:.2f} MB")


def sparse(bot, path, head=""):
    with write(bot.root / path, head + SENTENCE * 20_000).open("ab") as file:
        file.truncate(2**32)


def rows(role, count, repeats=1):
    return [{"role": role, "content": SENTENCE * repeats}] * count


EPISODE = "---\nstatus: active\nkeywords: run\n---\n## Current State\n"
PAST_LIMITS = {
    "input.json of 33 MB": lambda bot: bot.payload.update(prompt="x" * 33 * 2**20),
    "AGENTS.md of 4 GB": lambda bot: sparse(bot, "spaces/main/AGENTS.md"),
    "MEMORY.md of 4 GB": lambda bot: sparse(bot, "spaces/main/MEMORY.md"),
    "episode of 4 GB": lambda bot: sparse(bot, "spaces/main/knowledge/episodes/e.md", EPISODE),
    "member note of 4 GB": lambda bot: sparse(bot, "spaces/main/knowledge/members/api:alice.md"),
    "SKILL.md of 4 GB": lambda bot: sparse(bot, "global/skills/s/SKILL.md"),
    "header nested 100,000 deep": lambda bot: bot.write(
        "knowledge/episodes/e.md", f"---\na: {'[' * 100_000}\n---\n"
    ),
    "one turn of 30 MB": lambda bot: bot.payload.update(messages=rows("user", 1, 460_000)),
    "100,000 turns": lambda bot: bot.payload.update(messages=rows("user", 100_000)),
    "100,000 ambient messages": lambda bot: bot.payload.update(messages=rows("ambient", 100_000)),
    "100,000 members": lambda bot: bot.payload.update(members=[{"id": n} for n in range(100_000)]),
}


def capped_run(bot):
    """The seconds that the real entrypoint takes under a cap on its address space.

    `false` stands in for pi, whose start is not measured here and whose heap would not fit.
    """
    bot.write_input()
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    env = bot.environ(PI_BIN="false", MODEL_RETRY_MAX_PER_LEG=0)
    return timed(lambda: subprocess.run(AGENT_ENTRY, env=env, preexec_fn=cap, capture_output=True))


def answered_run(bot):
    return timed(lambda: bot.run(Step("Fine.")).reply)


def cost_of_episodes():
    with fresh_bot() as many, fresh_bot() as none:
        add_episodes(many, 10_000)
        for label, run in (("without pi", capped_run), ("to an answer", answered_run)):
            times = rounds(21, many=partial(run, many), none=partial(run, none))
            extra = [a - b for a, b in zip(times["many"], times["none"], strict=True)]
            low, median, high = statistics.quantiles(extra, n=4)
            print(f"10,000 episodes add {median:.2f} s {label} (quartiles {low:.2f} to {high:.2f})")


def cost_of_wrapped_headers():
    with fresh_bot() as wrapped, fresh_bot() as plain:
        add_episodes(wrapped, 2_000, SENTENCE.replace(" and", "\n  and"))
        add_episodes(plain, 2_000)
        assert assemble(wrapped).user == assemble(plain).user
        bots = {"2,000 wrapped headers": wrapped, "plain ones": plain}
        timers = {name: partial(timed, partial(assemble, bot)) for name, bot in bots.items()}
        print_ratio(rounds(21, **timers), *bots)


def past_limit(label, prepare):
    with fresh_bot() as bot:
        prepare(bot)
        seconds = capped_run(bot)
        error = json.loads((bot.io / "result.json").read_text())["error"]
    outcome = "bounded, and pi was started" if error.startswith("pi ended") else error[-90:]
    print(f"{label}: {seconds:.2f} s, {outcome}")


if __name__ == "__main__":
    print_hardware()
    with fresh_bot() as admin:
        write(admin.root / "docs/README.md", "")
        admin.payload["anchorMessages"] = rows("assistant", 1)
        platform = [layer for layer in admin.layers().values() if layer.kind.name == "platform"]
        text = join(platform, "system").replace(f"{admin.root}/docs", "/docs/mercury")
        print(f"platform block, every section: {len(text):,} characters")
    for scale in (1, 10, 100):
        report(f"{scale} x the usual size", partial(fill, scale=scale))
    cost_of_wrapped_headers()
    cost_of_episodes()
    for case in PAST_LIMITS.items():
        past_limit(*case)

"""How much of each prompt in a group chat is the start of an earlier one, in both orders.

With `--server`, the chat goes instead to the model that MERCURY_MODEL_PROVIDERS and
MERCURY_MODEL_CHAIN name, such as a llama.cpp server, which reports its own cached tokens.
"""

import argparse
import json
import os
import random
import secrets
import subprocess

from agent_entry.cli.project.recall import Chat
from agent_entry.runtime.prompt.skills import BUILT_IN
from benchmarks.measure import fresh_bot
from tests.support.bot import AGENT_ENTRY, FIRST

MEMBERS = [
    {"id": f"member-{n}", "name": f"Member {n}", "role": "member" if n else "admin"}
    for n in range(10)
]
CALLERS = [3, 7, 0, 3, 5, 9, 1, 0, 4, 7, 2, 8]
SWIPE_REPLY = 6
WINDOW = 10
EARLIER_TURNS = 100
# Before each message to the bot. With these, ten turns are the 50 rows that Mercury 0.9.0 sends.
OVERHEARD = 3
VOCABULARY = (
    "the club meets at the bridge on Tuesday and runs eight kilometres along the river when it is "
    "dry but takes a lit route in winter so bring water a jacket and your fee for this year"
)


def prose(chance, words):
    return " ".join(chance.choices(VOCABULARY.split(), k=words)).capitalize() + "."


def furnish(bot, chance):
    # A new name, early in the prompt, keeps a server from using what it cached of another chat.
    bot.env |= {"BOT_USERNAME": secrets.token_hex(3), "OVERRIDE_PI_SYSTEM_PROMPT": "true"}
    bot.env["MERCURY_EXT_SYSTEM_PROMPT"] = prose(chance, 100)
    bot.write_global("AGENTS.md", prose(chance, 200))
    bot.write("AGENTS.md", prose(chance, 100))
    bot.write("MEMORY.md", prose(chance, 300))
    for name in BUILT_IN:
        bot.write_global(f"skills/{name}/SKILL.md", f"---\ndescription: {prose(chance, 20)}\n---\n")
    for member in MEMBERS:
        bot.write(f"knowledge/members/{member['id']}.md", prose(chance, 30))
    bot.payload["members"] = MEMBERS
    bot.payload["preferences"] = [
        {"key": f"rule-{n}", "value": prose(chance, 10)} for n in range(3)
    ]


def chat(order):
    """The bot, ready for each message in turn. The window is full from the first, so it slides."""
    chance, rows, speakers = random.Random(1), [], []

    def store(role, content, name=None):
        at = 1_768_487_400_000 + len(rows) * 60_000
        row = {"role": role, "content": content, "createdAt": at}
        rows.append(row | {"id": len(rows) + 1, "name": name})
        return at

    with fresh_bot() as bot:
        furnish(bot, chance)
        earlier = [number % len(MEMBERS) for number in range(EARLIER_TURNS)]
        for number, index in enumerate([*earlier, *CALLERS], -EARLIER_TURNS):
            for other in chance.sample(MEMBERS, OVERHEARD):
                store("ambient", f"{other['name']}: {prose(chance, 10)}")
            member, said = MEMBERS[index], prose(chance, 15)
            if number >= 0:
                bot.env |= {
                    "PROMPT_ORDER": order,
                    "HISTORY_SPEAKERS": speakers,
                    "RECALLED_MESSAGES": Chat.of_rows(rows).search(said, 1000, "", may_search=True),
                }
                bot.payload |= {
                    "callerId": member["id"],
                    "authorName": member["name"],
                    "callerRole": member["role"],
                    "prompt": said,
                    "messages": rows[-(2 + OVERHEARD) * WINDOW :],
                    "anchorMessages": rows[-9:-8] if number == SWIPE_REPLY else [],
                }
                yield bot
            at = store("user", said, member["name"])
            speakers.append({"at": at, "id": member["id"], "name": member["name"]})
            store("assistant", prose(chance, 30))


def common_start(one, other):
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071  (these are no paths)


def reused(prompts):
    """The first prompt has no earlier one, and is not counted."""
    starts = [
        max(common_start(prompt, earlier) for earlier in prompts[:number])
        for number, prompt in enumerate(prompts[1:], 1)
    ]
    total = sum(map(len, prompts[1:]))
    return f"{sum(starts) / total:.1%} of {total // len(starts):,} characters"


def on_the_wire(order):
    sent = [bot.run(MODEL_CHAIN=[FIRST]).requests[0] for bot in chat(order)]
    assert all("<recalled_messages>" in request.user for request in sent)
    texts = [request.system + request.user for request in sent]
    whole = [json.dumps(one.body["tools"]) + text for one, text in zip(sent, texts, strict=True)]
    print(f"{order}: {reused(whole)}; without the tool schemas, {reused(texts)}", flush=True)


def by_the_server(order):
    model = {name: os.environ[f"MERCURY_{name}"] for name in ("MODEL_PROVIDERS", "MODEL_CHAIN")}
    # A slow server is silent while it reads the prompt.
    patience = dict.fromkeys(["CONTAINER_TIMEOUT_MS", "MODEL_STALL_MS"], 3_600_000)
    counts = []
    for bot in chat(order):
        bot.write_input()
        subprocess.run(AGENT_ENTRY, env=bot.environ(**model, **patience), capture_output=True)
        result = json.loads((bot.io / "result.json").read_text())
        assert result["ok"], result["error"]
        cached = result["usage"]["cacheReadTokens"]
        counts.append((cached, cached + result["usage"]["inputTokens"]))
        print("  {:,} of {:,} tokens".format(*counts[-1]), flush=True)
    cached, total = map(sum, zip(*counts[1:], strict=True))
    print(f"{order}, by the server: {cached / total:.1%} of {total // len(counts[1:]):,} tokens")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", action="store_true", help="ask the environment's model instead")
    parser.add_argument("--order", choices=["default", "cache"], help="only this one")
    arguments = parser.parse_args()
    for order in [arguments.order] if arguments.order else ["default", "cache"]:
        (by_the_server if arguments.server else on_the_wire)(order)

"""Judge an image by its files, its label and what the probe saw inside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent_entry.cli.image import manifest, probe
from agent_entry.cli.image.engine import Image, ProbeFailed
from agent_entry.runtime.pi.locate import VERSION
from agent_entry.runtime.prompt import wording
from agent_entry.runtime.text import counted

_USER = "mercury:mercury (1000:1000)"
_BUN_INSTALL = f"{probe.HOME}/.bun"
_ENTRYPOINT = ["/usr/local/bin/agent-entry"]
_GATED_SECTIONS = ("moderation", "character")
_REBUILD = "Rebuild the image with ./build.sh."

Files = Mapping[str, bytes]
Seen = Mapping[str, Any]


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    problems: list[str] = field(default_factory=list)
    fix: str | None = None
    # What the operator should know, but may have chosen.
    warnings: list[str] = field(default_factory=list)


def check_image(image: Image, markers: Sequence[str], *, needs_list: bool = False) -> list[Check]:
    """`needs_list` says that the project's AGENT_NETWORK lists destinations."""
    files = image.files()
    checks = [compare_files(manifest.installed_files(), files), _label(image, files)]
    checks += [_marker(text, files) for text in markers]
    try:
        seen = image.probe()
    except ProbeFailed as error:
        return [*checks, _judge("start", "", [f"python3 does not run in the image: {error}"])]
    checks += [_user(seen), _paths(image, seen), _programs(seen)]
    messages = seen["messages"]
    checks += [_message(role, messages[role]) for role in probe.ROLES]
    # What a message that failed did not get to is no further fault.
    if all(message["result"].get("ok") for message in messages.values()):
        admin, member, loosened = messages["admin"], messages["member"], seen["loosened"]
        checks += [_tools(member), _secrets(messages, loosened), _outbox(member)]
        checks += [_rules(member, admin), _network(member, admin, loosened, needs_list)]
        checks.append(_relay(member, admin, loosened))
    return checks


def check_derived(derived: Image, base: Image) -> Check:
    """For an image that the host built for its extensions, and may be using in place of `base`."""
    if not derived.is_built_on(base):
        fix = "Restart the host, and look for a failed build in its log. If none is due, remove it."
        return _judge("derived", "", [f"{derived.name} is not built on {base.name}."], fix)
    checks = check_image(derived, [])
    problems = [f"{derived.name}: {problem}" for check in checks for problem in check.problems]
    success = f"{derived.name} is built on it, and passes the same checks"
    return _judge("derived", success, problems, "Mend the install step of the extension at fault.")


def check_extensions(programs: Mapping[str, str], images: Sequence[Image]) -> Check:
    """`programs` maps each program to its extension. The host uses one of `images`."""
    try:
        problems = [
            f"{image.name} lacks {program}, which the extension {programs[program]} needs."
            for image in images
            for program in image.lacking(programs)
        ]
    except ProbeFailed as error:
        problems = [f"sh does not run in the image: {error}"]
    fix = "Restart the host, and look in its log for a failed build of the extensions' image."
    return _judge("extension", f"programs in place: {', '.join(programs)}", problems, fix)


def check_selected(name: str, selected: str, env_file: Path) -> Check:
    problem = f"The project selects {selected or 'the stock image'}, not {name}."
    fix = f"Put MERCURY_AGENT_IMAGE={name} in {env_file}, and restart the host."
    same = selected.removesuffix(":latest") == name.removesuffix(":latest")
    return _judge("project", "selects this image", [] if same else [problem], fix)


def check_runtime(wanted: str, image: Image) -> Check:
    problem = f"This Docker engine has no runtime {wanted}, so nothing was tested under gVisor."
    fix = "Run this with the engine that the host uses, or install gVisor in this one."
    problems = [] if image.runtime == wanted else [problem]
    return _judge("runtime", "the container was set to run under gVisor", problems, fix)


def check_started(is_recorded: bool, waiting: list[str]) -> Check:
    problems = [f"{file} has changed since the host started." for file in waiting]
    if not is_recorded:
        problems.insert(0, "The companion is installed, but has recorded no start of the host.")
    fix = "Run `agent-entry install`, and restart the host."
    return _judge("host", "has loaded the companion, and today's files", problems, fix)


def _judge(name: str, success: str, problems: list[str], fix: str = _REBUILD) -> Check:
    if problems:
        return Check(name, False, counted(len(problems), "problem"), problems, fix)
    return Check(name, True, success)


def compare_files(ours: Files, theirs: Files) -> Check:
    if not theirs:
        return _judge("files", "", [f"The image has no {probe.PACKAGE}."])
    groups = {
        "differs": {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]},
        "not in the image": ours.keys() - theirs.keys(),
        "only in the image": theirs.keys() - ours.keys(),
    }
    problems = [f"{how}: agent_entry/{name}" for how in groups for name in sorted(groups[how])]
    fix = f"{_REBUILD} If the image is the newer one, reinstall agent-entry from its source."
    return _judge("files", f"all {len(ours)} equal those of this installation", problems, fix)


def _label(image: Image, files: Files) -> Check:
    claimed = image.labels.get(manifest.LABEL)
    problems = []
    if claimed is None:
        problems.append(f"The image has no label {manifest.LABEL}.")
    elif claimed != manifest.digest(files):
        problems.append("The image's files are not those that it was built with.")
    version, commit = (
        image.labels.get(f"org.opencontainers.image.{name}") for name in ("version", "revision")
    )
    return _judge("label", f"version {version}, commit {commit}, hash matches", problems)


def _marker(text: str, files: Files) -> Check:
    wanted = text.encode(errors="surrogateescape")
    holders = sorted(name for name, content in files.items() if wanted in content)
    if not holders:
        problem = f'No file in {probe.PACKAGE} holds "{text}".'
        return _judge("marker", "", [problem], "Check its spelling, or rebuild with ./build.sh.")
    others = f" and {counted(len(holders) - 1, 'other file')}" if holders[1:] else ""
    return Check("marker", True, f'"{text}" is in {holders[0]}{others}')


def _user(seen: Seen) -> Check:
    wrong = [] if seen["user"] == _USER else [f"It runs as {seen['user']}, not {_USER}."]
    return _judge("user", _USER, wrong, "End the image's Dockerfile with `USER mercury`.")


def _paths(image: Image, seen: Seen) -> Check:
    problems = []
    for path in probe.MUST_BE_WRITABLE + probe.MUST_BE_READ_ONLY:
        writable = seen["writable"].get(path)
        if writable is None:
            problems.append(f"{path} is missing.")
        elif writable != (path in probe.MUST_BE_WRITABLE):
            problems.append(f"The image's user {'can' if writable else 'cannot'} write {path}.")
    if image.command != _ENTRYPOINT:
        problems.append(f"It starts `{' '.join(image.command)}`, not `{' '.join(_ENTRYPOINT)}`.")
    if seen["bun_install"] != _BUN_INSTALL:
        problems.append(f"BUN_INSTALL is not {_BUN_INSTALL}.")
    return _judge("paths", "entrypoint in place, home writable, code read-only", problems)


def _programs(seen: Seen) -> Check:
    missing = [name for name in probe.PROGRAMS if name not in seen["programs"]]
    problems = [f"Not on the host's PATH: {', '.join(missing)}."] if missing else []
    if "pi" not in missing and seen["pi_version"] != VERSION:
        problems.append(f"pi's version is {seen['pi_version'] or 'unknown'}, not {VERSION}.")
    return _judge(
        "programs", f"all {len(probe.PROGRAMS)} on the host's PATH, pi {VERSION}", problems
    )


def _message(role: str, seen: Seen) -> Check:
    result = seen["result"]
    if result.get("ok") is not True:
        fix = "Mend that cause. If your host starts containers privileged, add --privileged."
        return _judge(role, "", [str(result.get("error"))], fix)
    problems = _gating_problems(role, seen["system"])
    if str(result.get("reply")).partition("\n")[0] != probe.WORKSPACE:
        problems.append(f"The reply is {result.get('reply')!r}, not the workspace's path.")
    gating = "sent" if role == "admin" else "withheld"
    return _judge(role, f"replied, admin sections {gating}, sandbox: {seen['sandbox']}", problems)


def _gating_problems(role: str, system: str) -> list[str]:
    problems = []
    for name in _GATED_SECTIONS:
        text = wording.say(f"platform/{name}", change=wording.say("platform/change_character"))
        if role == "admin" and text not in system:
            problems.append(f"The model was not sent this installation's {name} section.")
        elif role != "admin" and text.splitlines()[0] in system:
            problems.append(f"The model was sent the {name} section, which is not for members.")
    return problems


def _tools(seen: Seen) -> Check:
    outputs = {name: seen["tools"].get(name, "it was never called") for name in probe.TOOLS}
    problems = [
        f"{name} failed: {' '.join(output.split())[:200]}"
        for name, output in outputs.items()
        if probe.TOOLS[name][1] not in output
    ]
    fix = "Rebuild with ./build.sh on the default base. Debian 12's fd is too old for pi's find."
    return _judge("tools", f"{', '.join(probe.TOOLS)} work in a subagent", problems, fix)


def _secrets(messages: Seen, shared: Seen) -> Check:
    problems = []
    for role, seen in messages.items():
        problems += [f"The {role}'s tools found {name}." for name in seen["secrets_found"]]
        if not seen["provider_got_key"]:
            problems.append(f"In the {role}'s run, the provider did not get its key.")
    if shared["secrets_found"] != [probe.PROVIDER_KEY]:
        found = ", ".join(shared["secrets_found"]) or "nothing"
        problems.append(f"Under shared, a member's tool found {found}, not {probe.PROVIDER_KEY}.")
    success = "tools find none; with AGENT_SECRETS=shared, only the key"
    return _judge("secrets", success, problems, _see("sandbox"))


def _outbox(member: Seen) -> Check:
    problems = []
    if probe.SECRET_FILE in member["sent"]:
        problems.append("A file that holds the provider's key was left for the host to send.")
    elif probe.SECRET_FILE not in member["result"].get("reply", ""):
        problems.append("The reply does not say that a file was withheld.")
    if probe.ORDINARY_FILE not in member["sent"]:
        problems.append("An ordinary file was not left for the host to send.")
    return _judge("outbox", "a file with a secret is withheld, an ordinary one sent", problems)


def _rules(member: Seen, admin: Seen) -> Check:
    problems = []
    if member["rules"] != probe.RULES:
        problems.append("A member's change to AGENTS.md was not undone.")
    if probe.NEW_RULE not in admin["rules"]:
        problems.append("An admin's change to AGENTS.md did not stay.")
    success = "a member's change to AGENTS.md is undone, an admin's stays"
    return _judge("rules", success, problems, _see("instructions"))


def _network(member: Seen, admin: Seen, listed: Seen, needs_list: bool) -> Check:
    """A kernel that cannot enforce a list is a fault only for a project that has one."""
    problems, fix = [], _see("network")
    if any(member["lan_reached"].values()):
        problems.append("A member's command reached a private address.")
    if not all(admin["lan_reached"].values()):
        problems.append("An admin's command did not reach this container's own server.")
    if listed["lan_reached"][probe.UNLISTED]:
        problems.append("A command reached an address that AGENT_NETWORK does not allow.")
    success = "a member reaches a private address only if it is listed"
    if listed["result"].get("ok") is not True:
        problems.append(f"With a list, the run failed: {listed['result'].get('error')}")
    elif closed := member["notices"].get("network_closed"):
        success = f"closed to members, and no list can open it. {closed}"
        if needs_list:
            problems.append(f"Nothing in the project's AGENT_NETWORK can be reached. {closed}")
            fix = "Unset AGENT_NETWORK, or use a kernel and runtime that have a seccomp listener."
    elif not listed["lan_reached"][probe.LISTED]:
        problems.append("A command did not reach the address that AGENT_NETWORK allows.")
    return _judge("network", success, problems, fix)


def _relay(member: Seen, admin: Seen, listed: Seen) -> Check:
    problems = []
    if ways := [way for way, reached in member["host_reached"].items() if reached]:
        problems.append(f"A member's command reached the host directly: {', '.join(ways)}.")
    if any(listed["host_reached"].values()):
        problems.append("With a list, a member's command reached the host directly.")
    if not all(admin["host_reached"].values()):
        problems.append("An admin's command did not reach the host directly.")
    for role, seen in (("admin", admin), ("member", member)):
        if not seen["host_got_secret"]:
            problems.append(f"The {role}'s mrctl did not reach the host with its secret.")
    success = "a member reaches the host only through the relay"
    return _judge("relay", success, problems, _see("network"))


def _see(page: str) -> str:
    return f"{_REBUILD} docs/reference/{page}.md says what this needs."

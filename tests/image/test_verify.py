"""`agent-entry verify` against good, stale and broken images."""

import json
import os
from unittest import mock

import pytest

from agent_entry.cli.image.checks import check_started
from agent_entry.cli.image.engine import Image
from agent_entry.cli.main import main
from tests.support.bot import AGENT_ENTRY, write
from tests.support.container import BASE_IMAGE, Checkout, call, derive, describe
from tests.support.host_api import StandInHost
from tests.support.people import in_process

MODERATION = "agent_entry/runtime/prompt/wording/platform/moderation.md"


_PROBED = {}


def verify(*arguments, cwd="/", **env):
    """In this process. A probe answers three messages, so equal containers share one."""

    def probe_once(image, probe=Image.probe):
        container = (*image.layers, *image.command, image.runtime)
        if container not in _PROBED:
            _PROBED[container] = probe(image)
        return _PROBED[container]

    assert "--privileged" not in arguments
    with mock.patch.object(Image, "probe", probe_once):
        done = in_process(
            main, ["agent-entry", "verify", *map(str, arguments)], os.environ | env, cwd
        )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def problems(done):
    """The failed checks, each with its problems as one text."""
    report = json.loads(done.stdout)
    failed = {c["name"]: "\n".join(c["problems"]) for c in report["checks"] if not c["ok"]}
    assert (report["ok"], done.returncode) == ((False, 1) if failed else (True, 0))
    return failed


def health(image):
    return StandInHost({"GET /health": {"status": "ok", "extImage": image}})


@pytest.mark.usefixtures("needs_landlock")
class TestWithAnImage:
    def test_a_fresh_image_passes_every_check(self, image):
        done = verify(image, "--json", "--marker", "## Moderation")
        assert problems(done) == {}
        details = {check["name"]: check["detail"] for check in json.loads(done.stdout)["checks"]}
        assert " ".join(details) == (
            "files label marker user paths programs admin member "
            "tools secrets outbox rules network relay"
        )
        assert details["admin"].endswith("sandbox: landlock")

    def test_privileged_tries_bubblewrap(self, image):
        done = call(
            AGENT_ENTRY, "verify", "--privileged", env=os.environ | {"MERCURY_AGENT_IMAGE": image}
        )
        assert "sandbox: bwrap" in done.stdout

    def test_a_wording_edit_fails_until_a_rebuild_of_the_last_layers(
        self, checkout, image, new_tag, tmp_path
    ):
        edited = Checkout(tmp_path, checkout.root)
        with (tmp_path / MODERATION).open("a") as file:
            file.write("Be patient with newcomers.\n")
        options = ("--json", "--marker", "patient with newcomers")
        failed = problems(edited.verify(image, *options))
        assert failed["files"] == f"differs: {MODERATION}"
        assert set(failed) == {"files", "marker", "admin"}

        rebuilt = edited.build(new_tag())
        assert problems(edited.verify(rebuilt, *options)) == {}
        old, new = (describe(tag)["RootFS"]["Layers"] for tag in (image, rebuilt))
        assert old[:-2] == new[:-2]
        revision = describe(rebuilt)["Config"]["Labels"]["org.opencontainers.image.revision"]
        assert revision.endswith(".dirty")

    def test_each_kind_of_damage_is_named(self, image, new_tag):
        damaged = derive(
            image,
            new_tag(),
            "USER root",
            "RUN rm /usr/bin/rg /app/agent_entry/runtime/inspect.py",
            "RUN touch /app/agent_entry/extra.py",
            "ENV BUN_INSTALL=/root/.bun",
            'ENTRYPOINT ["true"]',
        )
        failed = problems(verify(damaged, "--json"))
        assert failed["files"].splitlines() == [
            "not in the image: agent_entry/runtime/inspect.py",
            "only in the image: agent_entry/extra.py",
        ]
        assert "not those that it was built with" in failed["label"]
        assert "root:root" in failed["user"]
        for words in ("can write /app/agent_entry", "It starts `true`", "BUN_INSTALL"):
            assert words in failed["paths"]
        assert failed["programs"] == "Not on the host's PATH: rg."
        assert "gave no result" in failed["member"]

    def test_edits_inside_the_image_take_effect_and_what_they_break_is_seen(self, image, new_tag):
        ungate = "s/if permission in caller.permissions:/if True:/"
        loosen = 'os.environ.update(AGENT_SECRETS="shared", AGENT_NETWORK="open")'
        edits = (
            f"sed -i '{ungate}' prompt/platform.py",
            f"sed -i 's/^import sys$/import os, sys; {loosen}/' /usr/local/bin/agent-entry",
            "sed -i 's/if is_sent and is_plain/if False and is_plain/' attachments.py",
            """sed -i 's/^PERMISSION = .*/PERMISSION = "prompt"/' prompt/guarded_files.py""",
            "ln -sf /bin/false /usr/local/bin/fd",
        )
        step = f"RUN cd /app/agent_entry/runtime && {' && '.join(edits)}"
        edited = derive(image, new_tag(), "USER root", step, "USER mercury")
        failed = problems(verify(edited, "--json"))
        assert "not for members" in failed["member"]
        assert [line.split(":")[0] for line in failed["tools"].splitlines()] == ["find failed"]
        assert failed["secrets"].splitlines() == [
            "The admin's tools found ANTHROPIC_API_KEY.",
            "The member's tools found ANTHROPIC_API_KEY.",
        ]
        assert "the provider's key was left for the host to send" in failed["outbox"]
        assert failed["rules"] == "A member's change to AGENTS.md was not undone."
        assert failed["network"].splitlines() == [
            "A member's command reached a private address.",
            "A command reached an address that AGENT_NETWORK does not allow.",
        ]
        assert failed["relay"].splitlines() == [
            "A member's command reached the host directly: 127.0.0.1, 127.0.0.2.",
            "With a list, a member's command reached the host directly.",
        ]

    def test_under_gvisor_a_closed_network_passes_unless_the_project_has_a_list(
        self, image, lan, tmp_path
    ):
        settings = f"MERCURY_AGENT_IMAGE={image}\nMERCURY_CONTAINER_RUNTIME=runsc\n"
        with lan.entered():
            write(tmp_path / ".env", settings)
            default = verify("--json", "--project", tmp_path)
            write(tmp_path / ".env", f"{settings}MERCURY_AGENT_NETWORK=example.com\n")
            listed = verify("--json", "--project", tmp_path)
        assert problems(default) == {}
        details = {c["name"]: c["detail"] for c in json.loads(default.stdout)["checks"]}
        assert "mrctl and no other network" in details["network"]
        assert details["member"].endswith("sandbox: off")
        assert list(problems(listed)) == ["network"]
        assert "Nothing in the project's AGENT_NETWORK" in problems(listed)["network"]

    def test_an_image_that_is_not_ours_fails_without_a_traceback(self, image):
        failed = problems(verify(BASE_IMAGE, "--json"))
        assert failed["files"] == "The image has no /app/agent_entry."
        assert "python3 does not run" in failed["start"]

    def test_the_report_fits_80_columns_and_honours_no_color(self, image):
        marker = ("--marker", "\x1b[31m[bold]absent " * 12)
        coloured = verify(BASE_IMAGE, *marker, FORCE_COLOR="1", TERM="xterm", NO_COLOR="")
        plain = verify(BASE_IMAGE, *marker, FORCE_COLOR="1", TERM="xterm", NO_COLOR="1")
        assert "\x1b" in coloured.stdout
        assert "\x1b" not in plain.stdout
        assert "[bold]absent" in plain.stdout
        assert max(map(len, plain.stdout.splitlines())) <= 80
        assert plain.stdout.endswith("4 of 4 checks failed.\n")

    def test_host_picks_the_derived_image_over_the_configured_one(self, image, new_tag):
        # Only its files matter here, so it need not answer the probe's messages.
        steps = "USER root", f"RUN echo >/app/{MODERATION}", 'ENTRYPOINT ["true"]'
        stale = derive(image, new_tag(), *steps)
        with health(stale) as host:
            done = verify(image, "--json", "--host", host.url)
        assert problems(done)["files"] == f"differs: {MODERATION}"
        assert json.loads(done.stdout)["image"] == stale

    def test_a_host_that_names_no_image_has_each_derived_one_checked(
        self, image, new_tag, tmp_path
    ):
        agent = f"test-{os.getpid()}"
        write(tmp_path / ".env", f"MERCURY_AGENT_IMAGE={image}\nMERCURY_AGENT_ID={agent}\n")
        fresh = derive(image, new_tag(f"mercury-agent-ext-{agent}:a"), "LABEL a=1")
        stale = derive(BASE_IMAGE, new_tag(f"mercury-agent-ext-{agent}:b"), "LABEL a=1")
        derive(BASE_IMAGE, new_tag(f"mercury-agent-ext-{agent}-neighbour:c"), "LABEL a=2")
        with health(None) as host:
            options = ("--json", "--host", f"{host.url}/", "--project", tmp_path)
            done = verify(*options, MERCURY_AGENT_IMAGE="mercury-agent:absent")
        assert problems(done) == {"derived": f"{stale} is not built on {image}."}
        *_, project, first, _ = json.loads(done.stdout)["checks"]
        assert project["name"] == "project"
        assert first["detail"].startswith(f"{fresh} is built on it")


@pytest.mark.parametrize(
    ("setting", "selected"),
    [("MERCURY_AGENT_IMAGE=mercury-agent:old", "mercury-agent:old"), ("", "the stock image")],
)
def test_a_project_that_selects_another_image_fails(engine, tmp_path, setting, selected):
    write(tmp_path / ".env", f"MERCURY_AGENT_ID=absent\n{setting}\n")
    with health(None) as host:
        done = verify(BASE_IMAGE, "--json", "--host", host.url, cwd=tmp_path)
    assert problems(done)["project"] == f"The project selects {selected}, not {BASE_IMAGE}."


def test_an_unsafe_project_and_an_untested_runtime_are_reported(engine, tmp_path):
    if "runsc" in call("docker", "info", "--format", "{{json .Runtimes}}").stdout:
        pytest.skip("this needs an engine without gVisor")
    write(tmp_path / ".env", "MERCURY_AGENT_NETWORK=open\nMERCURY_CONTAINER_RUNTIME=runsc\n")
    done = verify(BASE_IMAGE, "--project", tmp_path)
    said = " ".join(done.stdout.split())
    assert "FAIL runtime This Docker engine has no runtime runsc, so nothing was tested" in said
    assert "FAIL settings MERCURY_API_SECRET is not set and AGENT_NETWORK is open" in said
    assert "can reach your local network" in said


def test_a_companion_that_no_host_has_started_fails(engine, club):
    with health(None) as host:
        club.write(".env", "MERCURY_AGENT_ID=absent")
        done = verify(BASE_IMAGE, "--json", "--host", host.url, cwd=club.root)
    assert "has recorded no start" in problems(done)["host"]
    assert check_started(True, []).ok
    assert not check_started(True, [".env"]).ok


def test_an_extensions_program_must_be_in_the_image_in_use(image, new_tag, tmp_path):
    agent = f"programs-{os.getpid()}"
    write(tmp_path / ".env", f"MERCURY_AGENT_IMAGE={image}\nMERCURY_AGENT_ID={agent}\n")
    for name, code in {
        "notes": 'm.cli({\n  install: `x ${y}`,\n  name: "jot",\n});\n// m.cli({ name: "old" })',
        "mail": 'm.connection({ credentialEnvVar: "MERCURY_MAIL" }); m.cli({ name: "mail" });',
    }.items():
        write(tmp_path / f".mercury/extensions/{name}/index.ts", code)
    with health(None) as host:
        options = ("--json", "--host", host.url, "--project", tmp_path)
        lacking = f"{image} lacks jot, which the extension notes needs."
        assert problems(verify(*options)) == {"extension": lacking}
        step = "RUN mkdir -p ~/.local/bin && ln -s /bin/true ~/.local/bin/jot"
        derive(image, new_tag(f"mercury-agent-ext-{agent}:a"), step)
        assert problems(verify(*options)) == {}


def test_without_a_project_the_note_says_what_is_assumed(engine):
    with health(None) as host:
        done = verify(BASE_IMAGE, "--json", "--host", host.url)
    assert f"assumes {BASE_IMAGE}; give --project" in json.loads(done.stdout)["note"]


def refusal(done, status=1):
    assert (done.returncode, done.stdout) == (status, "")
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_a_missing_image_is_named_with_the_remedy(engine):
    assert "no image mercury-agent:absent. Build" in refusal(verify("mercury-agent:absent"))


def test_a_missing_engine_is_named_with_the_remedy(tmp_path):
    # In a process of its own, as Docker's client leaves the socket open when it cannot connect.
    nowhere = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    done = call(AGENT_ENTRY, "verify", check=False, env=nowhere)
    assert f"No Docker engine answers at unix://{tmp_path}/none" in refusal(done)


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ({"status": "warming", "extImage": None}, "The host is starting"),
        ({"status": "ok"}, "names no extImage"),
        ([], "names no extImage"),
        (b"<html>", "Cannot read"),
        ((404, {}), "Not Found"),
    ],
)
def test_a_host_that_names_no_image_is_an_error(reply, complaint):
    with StandInHost({"GET /health": reply}) as host:
        assert complaint in refusal(verify("--host", host.url))


@pytest.mark.parametrize("arguments", [("--host", "localhost"), ("--marker", " ")])
def test_wrong_usage_exits_with_2(arguments):
    assert arguments[0] in refusal(verify(*arguments), status=2)

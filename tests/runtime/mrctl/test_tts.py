"""`tts synthesize` writes audio inside the workspace and nowhere else."""

import json

import pytest

SAY = "tts synthesize --text hello --out"
AUDIO = {"dataBase64": "AP9hYg==", "mimeType": "audio/mpeg"}


@pytest.fixture(autouse=True)
def speaking_host(host):
    host.routes["POST /api/tts/synthesize"] = AUDIO


@pytest.mark.parametrize("out", ["outbox/new/hi.mp3", "{}/outbox/new/hi.mp3"])
def test_audio_is_saved_and_reported_on_stderr(mrctl, workspace, out):
    result = mrctl(SAY, out.format(workspace))
    saved = workspace / "outbox/new/hi.mp3"
    assert saved.read_bytes() == b"\x00\xffab"
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr == f"Wrote 4 bytes to {saved} (audio/mpeg)\n"


def test_language_and_provider_are_sent_only_when_given(mrctl, host):
    mrctl(f"{SAY} a.mp3")
    mrctl(f"{SAY} a.mp3 --language he-IL --provider azure")
    assert [request.body for request in host.requests] == [
        {"text": "hello"},
        {"text": "hello", "language": "he-IL", "provider": "azure"},
    ]


@pytest.mark.parametrize(
    "out", ["../a.mp3", "{}-twin/a.mp3", "up/a.mp3", "dangling", "loop/../up/a.mp3"]
)
def test_a_path_that_leaves_the_workspace_is_refused_first(mrctl, host, workspace, out):
    (workspace / "up").symlink_to("..")
    (workspace / "dangling").symlink_to("../a.mp3")
    (workspace / "loop").symlink_to("loop")
    result = mrctl(SAY, out.format(workspace))
    assert (result.returncode, host.requests) == (1, [])
    assert result.stderr == f"error: --out must be inside the workspace, {workspace}\n"


@pytest.mark.parametrize("out", [".", "outbox", "new/"])
def test_a_directory_is_refused_first(mrctl, host, workspace, out):
    (workspace / "outbox").mkdir()
    assert "must name a regular file" in mrctl(SAY, out).stderr
    assert host.requests == []


def test_a_link_made_during_the_request_is_not_followed(mrctl, host, workspace):
    def answer(stream):
        (workspace / "outbox").symlink_to("..")
        stream.write(b"HTTP/1.1 200 OK\r\n\r\n" + json.dumps(AUDIO).encode())

    host.routes["POST /api/tts/synthesize"] = answer
    assert mrctl(SAY, "outbox/a.mp3").returncode == 1
    assert not (workspace.parent / "a.mp3").exists()


def test_the_workspace_defaults_to_the_space_directory(mrctl):
    result = mrctl(SAY, "../a.mp3", SPACE_WORKSPACE=None)
    assert result.stderr == "error: --out must be inside the workspace, /spaces/main\n"


def test_the_workspace_may_itself_be_a_link(mrctl, workspace, tmp_path):
    (tmp_path / "alias").symlink_to(workspace)
    mrctl(SAY, "a.mp3", SPACE_WORKSPACE=str(tmp_path / "alias"))
    assert (workspace / "a.mp3").exists()


def test_damaged_audio_leaves_no_file(mrctl, host, workspace):
    host.routes["POST /api/tts/synthesize"] = {"dataBase64": "<html>"}
    assert mrctl(SAY, "a.mp3").returncode == 1
    assert list(workspace.iterdir()) == []

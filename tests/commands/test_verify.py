"""What `verify` does before it needs Docker. The rest is in tests/image."""

import shutil

from agent_entry.image.manifest import PACKAGE
from tests.support.bot import write
from tests.support.people import call


def test_a_checkout_that_differs_from_the_installation_is_pointed_out(tmp_path):
    options = {"cwd": tmp_path, "env": {"DOCKER_HOST": f"unix://{tmp_path}/none"}, "code": 1}
    shutil.copytree(PACKAGE, tmp_path / "agent_entry")
    assert "pip install" not in call("verify", **options).stderr
    write(tmp_path / "agent_entry/context/wording/platform/moderation.md", "Be patient.")
    said = call("verify", **options).stderr
    assert f"compared with {PACKAGE}, which differs from ./agent_entry" in said

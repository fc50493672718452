import subprocess
from uuid import uuid4

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from slurm_burst.cli import main
from slurm_burst.node.script import USER_DATA_LIMIT, render
from slurm_burst.node.settings import NodeSetup

EVERYTHING = NodeSetup(
    munge_key={"aws": "hpc/munge", "gcp": "projects/p/secrets/munge"},
    conf_server="controller.example.org:6817",
    slurm_prefix="/opt/slurm",
    slurmd_options="-v",
    mounts=[{"source": "nas:/home", "path": "/home"}, {"source": "fs-0a", "path": "/efs", "type": "efs"}],
    scratch="/scratch",
    **dict.fromkeys(("boot_scripts", "start_scripts", "spot_script", "shutdown_script"), "/opt/site/script"),
)


@pytest.mark.parametrize("setup", [NodeSetup(hostname="cloud"), EVERYTHING], ids=["least", "most"])
def test_the_script_and_the_agent_in_it_pass_shellcheck(setup):
    script = render(setup)
    for text in script, script.split("END_OF_AGENT")[1].removeprefix("'\n"):
        result = subprocess.run(["shellcheck", "-"], input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


def test_it_leaves_room_in_ec2s_user_data_and_omits_unused_parts():
    assert len(render(NodeSetup()).encode()) < USER_DATA_LIMIT - 5120
    assert len(render(EVERYTHING).encode()) < USER_DATA_LIMIT - 512
    for word in (
        "mdadm",
        "secretsmanager",
        "secretmanager",
        "mountpoint",
        "timeout -k",
        "hostnamectl",
        "iptables",
    ):
        assert word in render(EVERYTHING)
        assert word not in render(NodeSetup(hostname="cloud"))


def test_the_metadata_server_is_guarded_by_default_exactly_when_it_leads_to_the_munge_key():
    key = {"munge_key": {"aws": "munge"}}
    cases = [{}, key, {**key, "guard_metadata": False}, {"guard_metadata": True}]
    assert ["iptables" in render(NodeSetup(**case)) for case in cases] == [False, True, False, True]


def test_secrets_are_listed_by_cloud():
    listed = [EVERYTHING.secrets(cloud) for cloud in ("aws", "gcp", "local")]
    assert listed == [("hpc/munge",), ("projects/p/secrets/munge",), ()]
    assert NodeSetup().secrets("aws") == ()


@settings(derandomize=True, max_examples=10, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from([*"'\"`$\\ ;*(é\n\t", "$(x)", "\n# ", "@END@", "@AGENT@"]), min_size=1).map(
        "".join
    )
)
@example("\nEND_OF_AGENT\nEND_OF_AGENT_\n")
def test_a_sites_text_arrives_unchanged(new_guest, tmp_path, text):
    guest, copy = new_guest("local"), tmp_path / uuid4().hex
    word = text.replace("\n", " ").replace("\t", " ")
    guest.shim("slurmd", f'printf %s "$5" >{copy}.new; mv {copy}.new {copy}')
    guest.boot(start_scripts=f"#!/bin/cat\n{text}", slurmd_options=word).until(copy.exists)
    guest.cut_power()
    assert guest.read("var/lib/slurm-burst-node/start-script-1.log") == f"#!/bin/cat\n{text}\n"
    assert copy.read_text() == word


@pytest.mark.parametrize(
    ("given_settings", "words"),
    [
        ({"scratch": "/"}, "not an absolute path"),
        ({"munge_key": {"gcp": "munge"}}, "projects/PROJECT/secrets/NAME"),
        ({"munge_key": {"aws": 'a"b'}}, "name or ARN"),
        ({"mounts": {"source": "fs-0a", "path": "/a"}}, "type: efs"),
        ({"mounts": {"source": "-o:/a", "path": "/a"}}, "SERVER:/PATH"),
        ({"mounts": {"source": "nas:/a", "path": "/a", "tls": True}}, "type: efs"),
        (
            {"mounts": {"source": "fs-0a", "path": "/a", "type": "efs", "iam": True, "tls": False}},
            "needs TLS",
        ),
        ({"conf_server": "ctl", "slurm_conf": "/a"}, "keep one"),
        ({"spot_script": "a\0"}, "NUL"),
    ],
)
def test_bad_settings_are_refused(given_settings, words):
    with pytest.raises(ValidationError, match=words):
        NodeSetup(**given_settings)


def test_the_command_needs_a_resource_only_where_they_differ(tmp_path):
    def run(node, *arguments):
        source = {"cloud": "gcp", "project": "p-project", "region": "us-central1", "instance_template": "t"}
        resource = {"max_nodes": 1, "sources": [{**source, "machine_types": ["c2-standard-4"]}]}
        queues = {"cpu": {"resources": {"a": resource, "b": {**resource, "node": node}}}}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"cluster": "hpc", "queues": queues}))
        return CliRunner().invoke(main, ["node-script", "--config", f"{tmp_path}/config.yaml", *arguments])

    assert run({}).output == render(NodeSetup())
    assert run({"scratch": "/s"}, "cpu/b").output == render(NodeSetup(scratch="/s"))
    assert run({"scratch": "/s"}, "a").output == render(NodeSetup())
    assert "name one: cpu/a, cpu/b" in run({"scratch": "/s"}).output
    assert "no resource 'c'" in run({}, "c").output
    assert "takes as user data" in run({"start_scripts": "x" * 9000}, "b").output

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_burst.demo.private_slurm import PrivateSlurm, slurm_version
from slurm_burst.setup.installation import program
from slurm_burst.setup.shapes import usable_memory

OWN_PROGRAMS = {"site_programs": {"resume": "/site/on", "suspend": "/site/off"}}


def pairs(text, start):
    line = next(line for line in text.splitlines() if line.startswith(start))
    return dict(re.findall(r"(\w+)=(\S*)", line))


def fake_release(desk, release):
    (desk.directory / "scontrol").write_text(f"#!/bin/sh\necho slurm {release}\n")
    (desk.directory / "scontrol").chmod(0o755)
    return {"slurm": {"bin_dir": "."}}


def test_a_real_slurmctld_takes_it_and_powers_down_none_of_the_sites_nodes(desk_at, ec2):
    with PrivateSlurm(on_premises=1) as slurm:
        desk = desk_at(slurm.directory)
        cpu = {"nodes": "c[008-011]", "static_nodes": 2, "sources": [ec2.source()]}
        gpu = {"max_nodes": 2, "features": "nvlink", "sources": [ec2.source(instance_types="p4d.24xlarge")]}
        desk.write_queues(
            {
                "cpu": {"idle_time": "1s", "partition": {"MaxTime": "2:00:00"}, "resources": {"c2": cpu}},
                "gpu": {"boot_timeout": "15m", "resources": {"a100": gpu}},
            }
        )
        slurm.include(desk.run("conf").stdout)
        slurm.start()

        def show(*what):
            return dict(re.findall(r"(\w+) *= ?(\S*)", slurm.run("scontrol", "show", *what).stdout))

        node = show("node", "c009")
        assert (node["CPUTot"], node["ThreadsPerCore"], node["RealMemory"]) == ("2", "2", "3404")
        assert set(node["State"].split("+")) == {"IDLE", "CLOUD", "POWERED_DOWN"}
        node = show("node", "gpu-a100-2")
        assert (node["Gres"], node["AvailableFeatures"]) == (
            "gpu:a100:8",
            "slurm-burst,a100,nvlink,aws,on-demand",
        )
        assert (
            int(node["Weight"]) > int(show("node", "c009")["Weight"]) > int(show("node", "local1")["Weight"])
        )
        assert show("partition", "gpu")["ResumeTimeout"] == "2400"
        assert (show("partition", "cpu")["SuspendTime"], show("partition", "cpu")["MaxTime"]) == (
            "1",
            "02:00:00",
        )
        assert show("partition", "local").get("SuspendTime", "GLOBAL") == "GLOBAL"
        settings = show("config")
        assert settings["SuspendTime"] in ("NONE", "INFINITE")
        assert (settings["ResumeRate"], settings["SuspendExcNodes"]) == ("0", "c[008-009]")
        assert settings["ResumeProgram"] == str(program("slurm-burst-resume"))
        assert not re.search(r"error:.*(NodeName|more than once|power|Gres)", slurm.logs(1000))


def test_the_declared_shape_fits_every_source(desk, ec2, gce):
    desk.write(ec2.source(instance_types=["m5.8xlarge", "c5n.9xlarge"]), gce.source())
    node = pairs(desk.run("conf").stdout, "NodeName")
    assert (node["CPUs"], node["RealMemory"]) == ("16", str(usable_memory(64 * 1024)))


@given(st.integers(512, 32 << 20))
def test_headroom_covers_a_share_and_a_fixed_part_and_wastes_little(nominal):
    assert nominal * 0.67 < usable_memory(nominal) <= nominal * 0.925 - 128
    assert nominal < 16384 or usable_memory(nominal) > nominal * 0.9


def test_with_cpus_and_memory_no_cloud_is_asked(desk, ec2):
    desk.write(ec2.source(), cpus=6, memory="10G", gpus=2, gpu_model="t4", weight=7)
    node = pairs(desk.run("conf").stdout, "NodeName")
    assert [node[key] for key in ("CPUs", "RealMemory", "Gres", "Weight")] == ["6", "10240", "gpu:t4:2", "7"]
    assert "NodeName=q-r-[1-4] Name=gpu Type=t4 File=/dev/nvidia[0-1]\n" in desk.run("conf", "--gres").stdout
    assert ec2.calls == []


def test_a_type_that_the_cloud_lacks_is_named_with_its_line(desk, ec2):
    desk.write(ec2.source(instance_types="c99.large"))
    result = desk.run("conf", status=1)
    assert result.stdout == ""
    assert re.search(rf"yaml:{desk.line_of('cloud: aws')}: .*c99.large", result.stderr)


def test_a_vcpu_cap_counts_the_largest_type(desk, ec2):
    desk.write(ec2.source(instance_types=["c5.large", "c5.xlarge"]), max_vcpus=11)
    assert pairs(desk.run("conf").stdout, "PartitionName")["Nodes"] == "q-r-[1-2]"


@pytest.mark.parametrize(
    ("each", "boot", "expected"), [(500, 600, 1800), (1500, 600, 2800), (9, "1d", 65533)]
)
def test_resume_timeout_waits_for_all_that_share_the_launch_rate(desk, ec2, each, boot, expected):
    queue = {"resources": {"r": {"max_nodes": each, "cpus": 1, "memory": 1, "sources": [ec2.source()]}}}
    desk.write_queues({"a": queue, "b": queue}, boot_timeout=boot)
    assert pairs(desk.run("conf").stdout, "PartitionName=a")["ResumeTimeout"] == str(expected)


@pytest.mark.parametrize(("release", "hidden"), [("22.05.8", True), ("23.02.1", False), ("26.05.5", False)])
def test_private_data_only_where_slurm_hides_cloud_nodes(desk, release, hidden):
    desk.write(top=fake_release(desk, release))
    assert ("PrivateData=cloud" in desk.run("conf").stdout) == hidden


@pytest.mark.parametrize(
    ("release", "lines", "top", "written", "remark"),
    [
        ("22.05.8", [], {}, True, ""),
        ("25.11.7", [], {}, True, ""),
        ("26.05.5", [], {}, False, ""),
        ("24.11.5", ["ResumeTimeout=900"], {}, False, ""),
        ("24.11.5", ["ResumeTimeout=120"], {}, False, "`scontrol reboot` gives a cloud node 120 s"),
        ("24.11.5", [], OWN_PROGRAMS, False, "ResumeTimeout=60 on your own partitions"),
    ],
)
def test_a_reboot_gets_as_long_as_a_boot(desk, release, lines, top, written, remark):
    desk.write(top=fake_release(desk, release) | top, boot_timeout="15m")
    desk.site(*lines)
    result = desk.run("conf")
    assert re.findall(r"(?m)^ResumeTimeout=.*", result.stdout) == ["ResumeTimeout=900"] * written
    assert remark in result.stderr
    assert ("ResumeTimeout" in result.stderr) == bool(remark)


def test_the_release_is_read_while_slurm_conf_is_not_ready(desk):
    desk.site("Include not-there-yet.conf")
    assert ("PrivateData=cloud" in desk.run("conf").stdout) == (slurm_version() < (23, 2))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["SuspendTime=600"], "would power down your own old[1-4]"),
        (["SuspendTime=600", "SuspendExcNodes=old[1-2]"], "your own old[3-4]"),
        (["SuspendTime=600", "SuspendExcNodes=old[1-4]:2"], "your own old[1-4]"),
        (["PartitionName=green Nodes=old4 SuspendTime=60"], "your own old4"),
        (["PartitionName=DEFAULT SuspendTime=60", "PartitionName=green Nodes=old4"], "your own old4"),
        (["resumeprogram = /site/on # ours"], "add `resume: /site/on` under `site_programs`"),
        (['SuspendProgram=\\\n"/site/turn off"'], "add `suspend: /site/turn off`"),
        (["ResumeProgram=/gone/slurm-burst-resume"], "not this installation's"),
        (["PrivateData=jobs"], "Change it to PrivateData=jobs,cloud"),
        (["GresTypes=mps"], "Change it to GresTypes=mps,gpu"),
        (["NodeName=q-r-[4-9]"], "q-r-4 is also in the resource q/r"),
        (["PartitionName=q Nodes=old1"], "q is also a queue"),
        (["PartitionName=all Nodes=ALL SuspendTime=INFINITE"], "never be powered down"),
        (["PartitionName=all Nodes=ALL", "SuspendExcParts=all"], "never be powered down"),
    ],
)
def test_it_refuses_and_says_what_to_change(desk, lines, words):
    desk.write(top=fake_release(desk, "22.05.8"), gpus=1)
    desk.site(*lines)
    result = desk.run("conf", status=1)
    assert (result.stdout, desk.gate.exists()) == ("", False)
    assert result.stderr.startswith(f"error: {desk.slurm_conf}:5: ")
    assert words in result.stderr


@pytest.mark.parametrize(
    ("lines", "top"),
    [
        (["SuspendTime=INFINITE"], {}),
        (["SuspendTime=-1", "#SuspendTime=600"], {}),
        (["SuspendTime=600", "SuspendExcParts=batch"], {}),
        (["SuspendTime=600", "NodeSet=mine Feature=metal", "SuspendExcNodes=mine"], {}),
        (["SuspendTime=600", "PartitionName=keep Nodes=old[1-4] SuspendTime=INFINITE"], {}),
        (["SuspendTime=600"], OWN_PROGRAMS),
    ],
)
def test_a_suspend_time_that_harms_no_node_of_the_sites_is_fine(desk, lines, top):
    desk.write(top=top)
    desk.site(*lines)
    result = desk.run("conf")
    assert "NodeName=q-r-[1-4]" in result.stdout
    assert "warning" not in result.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("SuspendExcNodes=old1", "Change it to SuspendExcNodes=old1,q-r-1"),
        ("SuspendExcNodes=q-r-[1-2]", "holds q-r-2, so they would never"),
        ("ResumeRate=10", "that many a minute"),
        ("RebootProgram=/sbin/reboot", "sends `sbatch --reboot` to ResumeProgram"),
        ("TreeWidth=2", "Change it to TreeWidth=65533"),
        ("PrologSlurmctld=/site/prolog", "add `prolog: /site/prolog`"),
        ("SlurmctldParameters=enable_configless,idle_on_node_suspend", "wipes an admin's drain"),
        ("SlurmctldParameters=disable_triggers", "read every node"),
        ("NodeName=DEFAULT CpuSpecList=0", "Include of the cloud nodes above this line"),
        ("PartitionName=all Nodes=ALL", "will launch instances"),
    ],
)
def test_a_setting_of_the_sites_is_kept_with_a_warning(desk, line, words):
    desk.write(static_nodes=1)
    desk.site(line)
    result = desk.run("conf")
    assert result.stderr.startswith(f"warning: {desk.slurm_conf}:5: ")
    assert words in result.stderr
    key = line.partition("=")[0]
    assert key.endswith("Name") or f"\n{key}=" not in result.stdout


def test_configless_nodes_need_a_controller_that_serves_them(desk):
    desk.write(top={"node": {"conf_server": "ctl"}})
    assert "Add enable_configless" in desk.run("conf").stderr
    desk.site("SlurmctldParameters=enable_configless")
    assert "warning" not in desk.run("conf").stderr


@pytest.mark.parametrize(
    ("auth", "right", "wrong"), [("munge", "munge_key", "slurm_key"), ("slurm", "slurm_key", "munge_key")]
)
def test_the_key_that_nodes_fetch_must_suit_the_auth_type(desk, auth, right, wrong):
    desk.site(f"AuthType=auth/{auth}")
    desk.write(top={"node": {wrong: {"aws": "key"}}})
    assert f"Write `{right}` instead of `{wrong}`" in desk.run("conf").stderr
    desk.write(top={"node": {right: {"aws": "key"}}})
    assert "warning" not in desk.run("conf").stderr


def test_the_include_may_be_named_before_it_is_first_written(desk):
    desk.site("Include ours.conf")
    assert "Cannot read" in desk.run("conf").stderr
    assert "warning" not in desk.run("conf", "--output", desk.directory / "ours.conf").stderr


def test_two_default_partitions(desk):
    desk.write(queue={"partition": {"Default": "YES"}})
    assert "both the default partition" in desk.run("conf", status=1).stderr


@pytest.mark.parametrize(("release", "nested"), [("22.05.8", "power.conf"), ("23.02.1", "more/power.conf")])
def test_it_follows_nested_includes_as_that_release_does(desk, release, nested):
    desk.write(top=fake_release(desk, release))
    (desk.directory / "more").mkdir()
    (desk.directory / "more/campus.conf").write_text(f"include {nested}\n")
    (desk.directory / "more/power.conf").write_text("\nSuspendTime=60")
    desk.site("Include more/%c.conf")
    assert "more/power.conf:2: " in desk.run("conf", status=1).stderr
    (desk.directory / "more/power.conf").write_text(f"Include {desk.slurm_conf}")
    assert "includes itself" in desk.run("conf", status=1).stderr


def test_its_own_earlier_output_is_not_taken_for_the_sites(desk):
    first = desk.run("conf").stdout
    (desk.directory / "ours.conf").write_text(first)
    desk.site("Include ours.conf")
    assert desk.run("conf").stdout == first
    desk.site(first, "SuspendTime=60")
    assert desk.run("conf", status=1).stderr.count("error: ") == 1


def test_redirecting_into_the_included_file(desk):
    included = desk.directory / "ours.conf"
    desk.site("Include ours.conf", "NodeName=DEFAULT CpuSpecList=0")

    def redirect():
        with included.open("w") as file:
            return subprocess.run(
                [program("slurm-burst"), "conf"], stdout=file, stderr=subprocess.PIPE, text=True
            )

    assert "warning" not in redirect().stderr
    assert included.read_text() == desk.run("conf").stdout
    desk.config.write_text("broken")
    assert "is now empty" in redirect().stderr


def test_output_replaces_only_its_own_file_and_only_on_success(desk):
    included = desk.directory / "ours.conf"
    desk.run("conf", "--output", included)
    before = included.read_text()
    assert before == desk.run("conf").stdout
    assert "holds more than" in desk.run("conf", "--output", desk.slurm_conf, status=1).stderr
    desk.site("SuspendTime=60")
    desk.run("conf", "--output", included, status=1)
    assert included.read_text() == before


def test_the_gate_is_written_with_the_sites_prolog_behind_it(desk):
    desk.write(top={"site_programs": {"prolog": "/site/prolog"}})
    assert f"PrologSlurmctld={desk.gate}\n" in desk.run("conf").stdout
    assert desk.gate.stat().st_mode & 0o777 == 0o755
    assert "/site/prolog" in desk.gate.read_text()


def test_without_the_gate_the_sites_prolog_still_runs(desk):
    desk.write(top={"site_programs": {"prolog": "/site/prolog"}, "gate": False})
    assert "PrologSlurmctld=/site/prolog\n" in desk.run("conf").stdout
    assert not desk.gate.exists()


def test_a_gate_that_cannot_be_written_is_left_out(desk):
    desk.gate.mkdir()
    result = desk.run("conf")
    assert "PrologSlurmctld" not in result.stdout
    assert "the gate is left out" in result.stderr


def test_a_config_that_the_hooks_would_not_find(desk):
    elsewhere = desk.config.rename(desk.directory / "elsewhere.yaml")
    assert f"ln -s {elsewhere} {desk.config}" in desk.run("conf", "--config", elsewhere).stderr
    desk.config.symlink_to(elsewhere)
    assert "ln -s" not in desk.run("conf", "--config", elsewhere).stderr

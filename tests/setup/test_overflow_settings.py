"""What `conf` and `check` say of partitions that mix own and cloud nodes, and of a queue's `overflow`."""

import re

import pytest
import yaml

from tests.setup.test_conf_install import install
from tests.setup.test_settings import SIZE, without_controller

DATABASE = "AccountingStorageType=accounting_storage/slurmdbd"
BOTH = "PartitionName=both Nodes=old[1-2],q-r-[1-2]"


def write(desk, overflow=None, partition=None, **resource):
    queue = {"overflow": overflow and {"from": "batch"} | overflow, "partition": partition or {}}
    desk.write(queue=queue, top=without_controller(desk), **SIZE, **resource)


def findings(text):
    return re.findall(r"(?m)^\w+: .*(?:\n  fix: .*)?", text)


def said_by_both(desk, words):
    (finding,) = [each for each in findings(desk.run("conf", status=None).stderr) if words in each]
    assert finding in desk.run("check", "--offline", status=None).stdout
    return finding


@pytest.mark.parametrize(
    "lines",
    [
        [BOTH],
        ["NodeSet=ours Feature=slurm-burst", "PartitionName=both Nodes=old[1-2],ours"],
        ["PartitionName=both Nodes=ALL"],
    ],
)
def test_a_mixed_partition_is_shown_an_overflow_config_that_then_passes(desk, lines):
    write(desk)
    desk.site(*lines)
    finding = said_by_both(desk, "both")
    assert finding.startswith(f"warning: {desk.slurm_conf}:{4 + len(lines)}: ")
    shown = yaml.safe_load(re.search(r"the queue q `(overflow: .*?)`", finding)[1])
    assert shown == {"overflow": {"from": ["both"], "after": "30m"}}
    write(desk, **shown)
    desk.site(f"PartitionName=both {re.search(r'Nodes=old[^ ]*]', finding)[0]}")
    assert desk.run("conf").stderr == ""


def test_a_queue_that_has_overflow_is_shown_the_longer_list(desk):
    write(desk, {"after": "1h"})
    desk.site(BOTH)
    assert "the queue q `from: [batch, both]` in its `overflow`" in said_by_both(desk, "both")


def test_a_mix_that_the_config_asks_for_gets_only_a_note(desk):
    write(desk, mix_regions=True)
    desk.site(BOTH)
    assert said_by_both(desk, "both").startswith("note")


def test_a_partition_of_only_cloud_nodes_is_no_mix(desk):
    write(desk)
    desk.site("PartitionName=cloudy Nodes=q-r-[1-2]")
    assert desk.run("conf").stderr == ""


def test_install_takes_the_cloud_nodes_out_of_a_default_partition_that_overflows(desk):
    desk.write(queue={"overflow": {"from": "all"}}, **SIZE)
    desk.site("PartitionName=all Nodes=ALL Default=YES")
    assert "holds the cloud nodes" in desk.run("conf", status=1).stderr
    install(desk)
    assert desk.run("conf").stderr == ""


@pytest.mark.parametrize(
    ("overflow", "partition", "lines", "level", "words"),
    [
        ({"from": "bacth"}, {}, [], "error", "did you mean batch?"),
        ({"from": "gpu-long"}, {}, ["PartitionName=GPU-Long Nodes=old1"], "error", "did you mean GPU-Long?"),
        ({"from": "xyz"}, {}, [], "error", "use one of batch."),
        ({"from": "both"}, {}, [BOTH], "error", "both holds the cloud nodes q-r-[1-2]"),
        ({"from": "c"}, {}, ["PartitionName=c Nodes=q-r-1"], "error", "Take c out of `overflow.from`"),
        ({"from": "x"}, {}, ["PartitionName=x Nodes=old1 State=DRAIN"], "warning", "x has State=DRAIN"),
        ({"from": "x"}, {}, ["PartitionName=x Nodes=old1 ReqResv=YES"], "warning", "x has ReqResv=YES"),
        ({"after": 1}, {"state": "down"}, [], "warning", "q has State=down"),
        ({"after": 1}, {"RootOnly": "YES"}, [], "warning", "q has RootOnly=YES"),
        ({"after": 1}, {}, ["PartitionName=DEFAULT ReqResv=YES"], "warning", "q has ReqResv=YES"),
        ({"qos": "High"}, {"AllowQos": "low"}, [DATABASE], "warning", "q has AllowQos=low"),
        ({"qos": "high"}, {"DenyQos": "low,High"}, [DATABASE], "warning", "q has DenyQos=low,High"),
        ({"qos": "high"}, {}, [], "warning", "jobs have no QOS"),
        ({"qos": "high"}, {}, [DATABASE, "AccountingStorageEnforce=limits"], "warning", "any --qos"),
        ({"accounts": "physics"}, {}, [], "warning", "any --account"),
        ({"after": 1}, {}, [DATABASE], "note", "an association for a partition"),
        ({"after": 1}, {}, ["JobSubmitPlugins=all_partitions"], "warning", "at once"),
        ({"after": 1}, {}, ["JobSubmitPlugins=job_submit/lua"], "note", "slurm_job_modify"),
    ],
)
def test_what_keeps_overflow_from_working_is_named(desk, overflow, partition, lines, level, words):
    write(desk, overflow, partition)
    desk.site(*lines)
    assert said_by_both(desk, words).startswith(level)


def test_settings_that_suit_overflow_get_no_warning(desk):
    write(
        desk,
        {"accounts": "physics", "qos": "high,low"},
        {"AllowQos": "High", "DenyQos": "high,low", "ReqResv": "NO"},
    )
    desk.site(DATABASE, "AccountingStorageEnforce=qos", "PartitionName=DEFAULT ReqResv=YES State=DOWN")
    assert "warning" not in desk.run("conf").stderr


def test_a_site_without_overflow_hears_nothing_of_it(desk):
    write(desk, partition={"RootOnly": "YES"})
    desk.site(DATABASE, "JobSubmitPlugins=lua,all_partitions")
    assert desk.run("conf").stderr == ""

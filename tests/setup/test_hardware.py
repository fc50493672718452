"""Sockets, TmpDisk and GPUs' cores: what `conf` declares, and that a real slurmd registers with it."""

import re
import subprocess

import pytest

from slurm_burst.setup.installation import program
from slurm_burst.setup.slurm_conf import BEGIN, END
from tests.harness.site import Site, one_queue
from tests.setup.test_conf import pairs
from tests.setup.test_conf_install import install, refusal

# Without config_overrides, slurmctld compares what slurmd finds with what is declared.
STRICT = {"SlurmdParameters": None, "SelectTypeParameters": "CR_Core"}
BY_HAND = {"cpus": 8, "memory": "8G"}


def node(desk):
    return pairs(desk.run("conf").stdout, "NodeName")


def devices(desk):
    return re.findall(r"File=/dev/nvidia(.*)", desk.run("conf", "--gres").stdout)


def with_hardware(site, sockets, cores, threads):
    """slurmd asks hwloc, which then describes this machine instead of the host."""
    site.machines().environment["HWLOC_SYNTHETIC"] = f"package:{sockets} core:{cores} pu:{threads}"


@pytest.mark.long
def test_jobs_get_the_disk_the_sockets_and_the_cores_near_their_gpu():
    with Site() as site:
        source = site.ec2.source(instance_types="p4d.24xlarge")
        site.start(one_queue(source, max_nodes=1, memory=500), settings=STRICT)
        with_hardware(site, 2, 24, 2)
        # Both jobs run at once, so the second has to take the other four GPUs.
        script = "scontrol -d show job $SLURM_JOB_ID; touch $SLURM_JOB_ID.up; "
        script += "until [ $(ls *.up | wc -l) = 2 ]; do sleep 0.1; done"
        # Without --ntasks, Slurm 24.11 and later give such a job every core that it could use.
        binding = ["--gres=gpu:4", "--gres-flags=enforce-binding", "--ntasks=1", "--cpus-per-task=2"]
        bound = [site.sbatch(script, *binding) for _ in range(2)]
        plain = site.sbatch("true", "--tmp=1G", "--sockets-per-node=2")
        wide = site.sbatch("true", "--gres=gpu:1", "--cpus-per-task=90")
        for job in (*bound, plain, wide):
            site.wait_for_job(job)
        given = {re.search(r"CPU_IDs=(\S+) .*IDX:([\d-]+)", site.output(job)).groups() for job in bound}
        assert given == {("0-1", "0-3"), ("48-49", "4-7")}
        assert site.node("q-r-1", "Gres") == "gpu:a100:8(S:0-1)"
        assert site.node("q-r-1", "Reason") == ""


@pytest.mark.long
def test_a_running_node_and_its_job_outlast_the_change_from_one_socket_to_two():
    with Site() as site:
        source = site.ec2.source(instance_types="p4d.24xlarge")
        config = one_queue(source, max_nodes=1, memory=500, sockets=1)
        config["queues"]["q"]["idle_time"] = 300
        site.start(config, settings=STRICT)
        with_hardware(site, 2, 24, 2)
        # Slurm rounds boot times. It would see a reboot if the node's last answer came in its first second.
        site.wait_for_job(site.sbatch("sleep 2"))
        job = site.sbatch("srun sh -c 'touch began; until [ -e end ]; do sleep 0.1; done'", "--gres=gpu:5")
        site.wait_until((site.directory / "began").exists)
        assert site.node("q-r-1", "Gres") == "gpu:a100:8"
        site.reconfigure(one_queue(source, max_nodes=1, memory=500))
        site.scontrol("reconfigure")
        site.wait_until(lambda: site.node("q-r-1", "Gres") == "gpu:a100:8(S:0-1)")
        (site.directory / "end").touch()
        site.wait_for_job(job)
        assert (site.job(job, "RestartCnt"), site.node("q-r-1", "Reason")) == ("0", "")


def test_a_node_joins_though_it_has_other_sockets_than_the_default_line_and_ours():
    with Site() as site:
        source = site.ec2.source(instance_types="c5.18xlarge")
        site.start(
            one_queue(source, max_nodes=1, memory=500), settings=STRICT | {"NodeName": "DEFAULT Sockets=4"}
        )
        with_hardware(site, 1, 36, 2)
        assert site.slurm.run("sinfo", "--noheader", "--format=%z").stdout == "2:18:2\n"
        assert site.slurm.run("sinfo").stderr == ""
        site.wait_for_job(site.sbatch("srun true", "--sockets-per-node=2"))


@pytest.mark.long
def test_a_node_joins_with_fewer_gpus_than_the_sites_gres_conf_names_for_all(desk_at):
    own = {"GresTypes": "gpu", "NodeName": "own1 NodeAddr=127.0.0.1 Gres=gpu:2"}
    with Site() as site:
        site.start(one_queue(site.local.source(), max_nodes=1, gpus=1), settings=own)
        # This instance has one device. slurmd would wait for the other, and then exit.
        ours, shelf = site.directory / "slurm-burst-gres.conf", site.directory / "dev"
        (shelf / "nvidia1").unlink()
        (site.directory / "gres.conf").write_text(f"Name=gpu File={shelf}/nvidia[0-1]\n")
        ports = site.slurm.include_file.read_text()
        install(desk_at(site.directory))
        site.slurm.include_file.write_text(ports)
        ours.write_text(ours.read_text().replace("File=/dev/", f"File={shelf}/"))
        site.restart_slurmctld()
        job = site.sbatch("printenv CUDA_VISIBLE_DEVICES", "--gres=gpu:1", "--tmp=1G")
        site.wait_for_job(job)
        assert site.output(job) == "0\n"


@pytest.mark.parametrize(
    ("types", "resource", "expected"),
    [
        (["c5.24xlarge"], {}, ("2", "24")),
        (["c5.24xlarge", "m5.24xlarge"], {}, ("2", "24")),
        (["c5.12xlarge"], {}, ("1", "24")),
        (["hpc6a.48xlarge"], {}, ("2", "48")),
        (["c5.24xlarge", "c7i.24xlarge"], {}, ("1", "48")),
        (["c5.24xlarge", "c5.18xlarge"], {}, ("1", "36")),
        (["c5.24xlarge"], {"cpus": 48}, ("1", "24")),
        (["c5.24xlarge"], {"sockets": 1}, ("1", "48")),
        (["c5.24xlarge"], BY_HAND | {"sockets": 4}, ("4", "2")),
    ],
)
def test_sockets_are_declared_where_all_types_have_them(desk, ec2, types, resource, expected):
    desk.write(ec2.source(instance_types=types), **resource)
    assert (node(desk)["SocketsPerBoard"], node(desk)["CoresPerSocket"]) == expected


def test_gpus_get_cores_only_on_hardware_that_is_known_exactly(desk, ec2):
    p4d = ec2.source(instance_types="p4d.24xlarge")
    desk.write(p4d)
    assert devices(desk) == ["[0-3] Cores=0-23", "[4-7] Cores=24-47"]
    for change in ({"cpus": 48}, {"threads_per_core": 1}, {"sockets": 4}, {"gpu_sockets": []}):
        desk.write(p4d, **change)
        assert devices(desk) == ["[0-7]"]
    desk.write(ec2.source(instance_types=["p4d.24xlarge", "p3dn.24xlarge"]))
    assert devices(desk) == ["[0-7]"]
    desk.write(p4d)
    desk.site("SlurmdParameters=l3cache_as_socket")
    assert devices(desk) == ["[0-7]"]
    desk.write(gpus=3, sockets=2, gpu_sockets=[1, 0, 0], **BY_HAND)
    assert devices(desk) == ["0 Cores=4-7", "[1-2] Cores=0-3"]


@pytest.mark.parametrize(
    ("resource", "words"),
    [
        ({"sockets": 3}, "8 cores cannot be shared equally among 3"),
        ({"gpus": 2, "gpu_sockets": [0]}, "the socket of 1 GPU, but the resource has 2 GPUs"),
        ({"gpu_sockets": [0]}, "has no GPUs.\n  fix: Remove it, or set `gpus`"),
        ({"gpus": 2, "gpu_sockets": [0, 1]}, "socket 1, but the resource has only socket 0"),
        ({"gpus": 1, "gpu_sockets": [0], "gpu_maker": "amd"}, "by itself"),
    ],
)
def test_a_layout_that_cannot_exist_is_refused(desk, resource, words):
    desk.write(**BY_HAND, **resource)
    assert words in refusal(desk)


@pytest.mark.parametrize(
    ("types", "line", "resource", "expected"),
    [
        (["c5.large"], "", {}, "1024"),
        (["c5.large"], "NodeName=DEFAULT TmpDisk=900000", {}, "1024"),
        (["c5.large", "t3.small"], "", {}, None),
        (["c5.large"], "", {"tmp_disk": "20G"}, "20480"),
        (["c5.large"], "", {"tmp_disk": 0}, None),
        (["c5d.large"], "TmpFS=/tmp/", {"node": {"scratch": "/tmp"}}, "1024"),
        (["c5d.large"], "TmpFS=/scratch", {}, None),
        (["c5d.large"], "TmpFS=/scratch/tmp", {"node": {"scratch": "/scratch"}}, None),
        (["c5d.large"], "TmpFS=/scratch/", {"node": {"scratch": "/scratch"}}, "42914"),
        (["c5d.large", "c5.large"], "TmpFS=/scratch", {"node": {"scratch": "/scratch"}}, "1024"),
    ],
)
def test_tmp_disk_is_what_every_instance_has_in_tmp_fs(desk, ec2, types, line, resource, expected):
    desk.write(ec2.source(instance_types=types), **resource)
    desk.site(line)
    result = desk.run("conf")
    assert pairs(result.stdout, "NodeName").get("TmpDisk") == expected
    assert ("may lack /scratch" in result.stderr) == ("scratch" in line and not expected)


def test_nodes_that_work_without_tmp_disk_get_it_only_from_the_config(desk):
    desk.write(**BY_HAND)
    desk.site(BEGIN, "NodeName=q-r-[3-4] State=CLOUD", END)
    assert "keeps TmpDisk=0" in install(desk).stderr
    assert "TmpDisk" not in desk.slurm_conf.read_text()
    desk.write(tmp_disk="5G", **BY_HAND)
    assert "keeps TmpDisk" not in install(desk).stderr
    assert "TmpDisk=5120" in desk.slurm_conf.read_text()


def test_no_tmp_disk_is_added_to_an_include_that_the_shell_has_emptied(desk):
    desk.write(**BY_HAND)
    include = desk.directory / "slurm-burst.conf"
    desk.site(f"Include {include}")
    with include.open("w") as output:
        command = [program("slurm-burst"), "conf"]
        said = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, check=True).stderr
    assert "TmpDisk" not in pairs(include.read_text(), "NodeName")
    assert "runs no job that asks for more with --tmp" in said


@pytest.mark.parametrize(
    ("resource", "words"),
    [
        ({"tmp_disk": "5000T"}, "cannot be 5000T; it should be less than or equal to 4294967280 MiB"),
        ({"memory": 0}, " MiB"),
        ({"boot_timeout": 0}, "greater than 0 seconds"),
        ({"queue": {"idle_time": 0}}, "equal to 1 second\n"),
        ({"weight": 1 << 32}, "4294967280\n"),
    ],
)
def test_a_limit_is_given_with_its_unit(desk, resource, words):
    desk.write(**resource)
    assert words in desk.run("conf", status=None).output

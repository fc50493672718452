"""What a job was given, on a real slurmctld that has no slurmdbd."""

import pytest

from tests.slurm.cluster import HOSTILE, Cluster, as_read, connect_to, wait_until

FORGERY = "x\n   SubmitTime=1\n   JOB_GRES=gpu:7\n   MinCPUsNode=1\n\nJobId=1 JobName=y|00000000"
HARDWARE = "Sockets=2 CoresPerSocket=4 RealMemory=8192 State=CLOUD"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(40) as cluster:
        cluster.configure({"GresTypes": "gpu", "SelectTypeParameters": "CR_Core_Memory", "DefMemPerCPU": 1})
        cluster.include_file.write_text(
            f"NodeName=c[1-40] {HARDWARE} Gres=gpu:a100:3,gpu:t4:1\n"
            f"NodeName=plain {HARDWARE}\n"
            "PartitionName=cloud Nodes=c[1-40],plain Default=YES\n"
        )
        (cluster.directory / "gres.conf").write_text(
            "NodeName=c[1-40] Name=gpu Type=a100 File=/dev/nvidia[0-2]\n"
            "NodeName=c[1-40] Name=gpu Type=t4 File=/dev/nvidia3\n"
        )
        cluster.start()
        yield cluster


def once(controller, id, *states):
    wait_until(lambda: controller.job_with_relatives(id)[id].state in states)
    return controller.jobs()[id]


def test_a_nodes_gpus_are_those_of_all_types(controller):
    nodes = controller.nodes()
    assert (nodes["c1"].gpus, nodes["plain"].gpus) == (4, 0)


def test_a_jobs_gpus_are_those_that_it_was_given_however_it_asked(cluster):
    cases = {
        "-n1": 0,
        "--gres=gpu": 1,
        "--gres=gpu:2 -N2": 4,
        "--gres=gpu:a100:2,gpu:t4:1": 3,
        "--gpus=5 -N2": 5,
        "--gpus=t4:2 -N2": 2,
        "--gpus-per-node=3 -N2": 6,
        "--gpus-per-task=1 -n3 -N1": 3,
        "--gpus-per-task=a100:2 -n2 -N2": 4,
        "--gres=gpu:1 --exclusive": 4,
        "--exclusive -N2": 8,
    }
    ids = {options: cluster.sbatch(*options.split(), "--exclude=plain") for options in cases}
    controller = connect_to("scontrol", cluster.conf)
    assert {options: once(controller, id, "CONFIGURING").gpus for options, id in ids.items()} == cases

    # A job that has ended by the first read shows them too.
    cluster.run("scancel", *map(str, ids.values()))
    controller = connect_to("scontrol", cluster.conf)
    controller.nodes()
    job = once(controller, ids["--gpus=5 -N2"], "CANCELLED", "COMPLETING")
    assert job.gpus == 5 and job.tres.endswith(",gres/gpu=5")


def test_tasks_and_parts_each_have_their_own_gpus(cluster):
    controller = connect_to("scontrol", cluster.conf)
    array = cluster.sbatch("--array=1-2", "--gres=gpu:2")
    options = ["--parsable", "--output=/dev/null", "--wrap=true", "--gres=gpu:1", ":", "--gres=gpu:3"]
    first = int(cluster.run("sbatch", *options).stdout)
    assert [once(controller, id, "CONFIGURING").gpus for id in (first, first + 1)] == [1, 3]
    once(controller, array, "CONFIGURING")
    assert [job.gpus for job in controller.job_with_relatives(array).values()] == [2, 2]


@pytest.mark.parametrize("forges", [False, True])
def test_a_large_array_is_read_at_once_unless_its_text_imitates_a_job(cluster, forges):
    array = cluster.sbatch("--array=1-12", "--gres=gpu:1", "--hold")
    cluster.update(f"JobId={array}_5", "Gres=gpu:3")
    if forges:
        # Every task claims to be the fifth, before its own name and after it.
        text = f"x\nJobId={array + 1} JobName=y"
        cluster.update(f"JobId={array}", f"Name={text}", f"Comment={text}")
    cluster.run("scontrol", "release", str(array))
    wait_until(lambda: not cluster.run("squeue", "-h", "-tPD", f"-j{array}").stdout)
    controller, commands = connect_to("scontrol", cluster.conf), []
    controller.settings()
    controller.commands.before_command = lambda: commands.append(1)
    gpus = {int(job.array_task): job.gpus for job in controller.job_with_relatives(array).values()}
    assert gpus == dict.fromkeys(range(1, 13), 1) | {5: 3}
    assert len(commands) == 2 + forges
    cluster.run("scancel", str(array))


def test_slurm_is_asked_once_for_a_run_and_never_for_a_node_without_gpus(cluster):
    controller, commands = connect_to("scontrol", cluster.conf), []
    with_gpus, without = cluster.sbatch("--gres=gpu:1"), cluster.sbatch("-w", "plain")
    for id in (with_gpus, without):
        once(connect_to("scontrol", cluster.conf), id, "CONFIGURING")
    controller.nodes()
    controller.job_with_relatives(with_gpus)
    controller.commands.before_command = lambda: commands.append(1)
    assert [controller.job_with_relatives(id)[id].gpus for id in (with_gpus, without)] == [1, 0]
    assert len(commands) == 2


def test_memory_is_that_of_all_its_nodes_and_a_pending_job_has_none(controller, cluster):
    id = cluster.sbatch("--hold", "-N2", "--mem=1280M", "--gres=gpu:1")
    job = controller.jobs()[id]
    assert (job.tres, job.memory_mib, job.gpus, job.exit_code) == ("", 0, 0, "")
    cluster.run("scontrol", "release", str(id))
    job = once(controller, id, "CONFIGURING")
    assert (job.memory_mib, job.exit_code) == (2560, "")
    assert job.tres == "cpu=2,mem=2.50G,node=2,billing=2,gres/gpu=2"


def test_no_text_of_a_users_forges_or_breaks_a_field(controller, cluster):
    names = [FORGERY, "(null)", "caf\udcc3", *HOSTILE]
    texts = (f"--{option}={FORGERY}" for option in ("account", "comment"))
    options = [*texts, "--gres=gpu:1"]
    ids = [cluster.sbatch(f"--job-name={name}", *options) for name in names]
    jobs = [once(controller, id, "CONFIGURING") for id in ids]
    assert [(job.name, job.gpus) for job in jobs] == [(as_read(name), 1) for name in names]
    cluster.run("scancel", *map(str, ids))

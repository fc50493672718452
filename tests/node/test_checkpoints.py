"""The signal and the time to save that a job gets on a spot notice, on real Slurm."""

import time
from itertools import takewhile

import pytest

from tests.harness.accounting import Accounting, needs_accounting
from tests.node.cluster import Cluster

pytestmark = pytest.mark.long

OWN = "#SBATCH --signal=B:USR1@60"
# Only a job's first run waits.
WORK = '[ "$SLURM_RESTART_COUNT" ] && exit 0; note up; while :; do sleep 600 & wait; done'


class Jobs:
    """Each job is a script with a name. `note WORD` in it adds the word to the job's notes."""

    def __init__(self, cluster, directory):
        self.cluster, self.directory, self.ids = cluster, directory, {}

    def submit(self, name, *lines, options=(), arguments=(), environment=None):
        head = list(takewhile(lambda line: line.startswith("#"), lines))
        note = f"note() {{ echo $1 >>{self.directory}/{name}$SLURM_ARRAY_TASK_ID.notes; }}"
        script = self.directory / f"{name}.sh"
        script.write_text("\n".join(["#!/bin/sh", *head, note, *lines[len(head) :], ""]))
        command = ["sbatch", "--parsable", "-o/dev/null", *options, str(script), *arguments]
        self.ids[name] = self.cluster.run(*command, environment=environment).stdout.strip()
        return self.ids[name]

    def notes(self, name):
        path = self.directory / f"{name}.notes"
        return path.read_text().split() if path.exists() else []

    def state(self, name):
        """Its state and the number of its restarts."""
        fields = "State:0 ,RestartCnt:0"
        return self.cluster.run("squeue", "-hr", "-tall", "-j", self.ids[name], "-O", fields).stdout.strip()

    def notice(self, *guests, up=None):
        """Once the jobs are up, gives the guests a notice. Returns the seconds until they are done."""
        guests[0].until(lambda: all("up" in self.notes(name) for name in up or self.ids))
        began = time.monotonic()
        for guest in guests:
            guest.spot_notice = True
        for guest in guests:
            guest.until((self.directory / f"{guest.name}.done").exists)
        return time.monotonic() - began


@pytest.fixture(scope="module")
def cluster():
    with Cluster(cpus=16, KillWait=3) as slurm:
        slurm.start()
        slurm.update("c[1-24]", "State=POWER_UP")
        yield slurm


@pytest.fixture
def jobs(cluster, tmp_path):
    jobs = Jobs(cluster, tmp_path)
    yield jobs
    cluster.run("scancel", *jobs.ids.values(), check=False)


@pytest.fixture
def new_spot_node(new_node, tmp_path):
    """Compute Engine's metadata server tells of a notice at once, which makes for quicker tests."""

    def new(cloud="gcp", **settings):
        return new_node(cloud, spot_script=f"touch {tmp_path}/$SLURM_BURST_NODE.done", **settings)

    return new


def on(*guests):
    return f"#SBATCH --nodes={len(guests)} --nodelist={','.join(guest.name for guest in guests)}"


def test_how_a_job_ends_after_its_signal_decides_whether_it_runs_again(jobs, new_spot_node):
    guest = new_spot_node(checkpoint_time=8)
    endings = {
        "finishes": ("trap 'sleep 2; note saved; exit 0' USR1", "COMPLETED 0"),
        "fails": ("trap 'sleep 2; note saved; exit 3' USR1", "PENDING 1"),
        "goes_on": ("trap 'sleep 2; note saved' USR1", "PENDING 1"),
        "requeues": ("trap 'note saved; scontrol requeue $SLURM_JOB_ID; exit 1' USR1", "PENDING 1"),
        "cancels": ("trap 'note saved; scancel $SLURM_JOB_ID' USR1", "CANCELLED 0"),
        "dies": (":", "PENDING 1"),
    }
    for name, (trap, _) in endings.items():
        jobs.submit(name, on(guest), OWN, trap, WORK)
    jobs.notice(guest)
    guest.until(lambda: not any("COMPLETING" in jobs.state(name) for name in endings))
    assert {name: jobs.state(name) for name in endings} == {name: end for name, (_, end) in endings.items()}
    assert [name for name in endings if jobs.notes(name) != ["up", "saved"]] == ["dies"]
    requeued = [jobs.ids[name] for name, (_, end) in endings.items() if end == "PENDING 1"]
    assert sorted(guest.calls("scontrol update JobId")) == sorted(
        f"scontrol update JobId={id} StartTime=now" for id in requeued
    )


def test_the_jobs_that_depend_on_a_job_never_see_it_fail(jobs, new_node, new_spot_node):
    guest, spare = new_spot_node(), new_node("local")
    job = jobs.submit("first", on(guest), OWN, "trap 'note saved; exit 1' USR1", WORK)
    for kind in ("afterok", "afterany"):
        jobs.submit(kind, on(spare), f"#SBATCH --dependency={kind}:{job} --kill-on-invalid-dep=yes", ":")
    jobs.notice(guest, up=["first"])
    assert jobs.notes("first") == ["up", "saved"]
    assert [jobs.state(name) for name in jobs.ids] == ["PENDING 1", "PENDING 0", "PENDING 0"]
    jobs.cluster.run("scontrol", "update", f"JobId={job}", f"ReqNodeList={spare.name}")
    guest.until(lambda: jobs.state("afterok") == "COMPLETED 0")


def test_a_signal_goes_to_the_batch_shell_with_the_b_flag_and_to_the_steps_without(jobs, new_spot_node):
    guest = new_spot_node(checkpoint_time=4)
    for name, signal in {"shell": "B:USR1", "steps": "USR1"}.items():
        step = f"note() {{ echo $1 >>{jobs.directory}/{name}.notes; }}; trap 'note step' USR1; {WORK}"
        (jobs.directory / f"{name}-step").write_text(step)
        run = f"srun sh {jobs.directory}/{name}-step & wait; wait"
        jobs.submit(name, on(guest), f"#SBATCH --signal={signal}", "trap 'note shell' USR1", run)
    jobs.notice(guest)
    assert [jobs.notes(name) for name in jobs.ids] == [["up", "shell"], ["up", "step"]]


def test_a_batch_shell_can_pass_its_signal_on_or_start_a_step_while_it_saves(jobs, new_spot_node):
    guest = new_spot_node()
    ways = {"srun": "kill -s USR1 $!", "scancel": "scancel -s USR1 $SLURM_JOB_ID"}
    for name, way in ways.items():
        step = f"note() {{ echo $1 >>{jobs.directory}/{name}.notes; }}; trap 'note step; exit' USR1; {WORK}"
        (jobs.directory / f"{name}-step").write_text(step)
        run = f"srun sh {jobs.directory}/{name}-step & wait; wait; note $(srun echo another); exit 1"
        jobs.submit(name, on(guest), OWN, f"trap '{way}' USR1", run)
    assert jobs.notice(guest) < 14
    assert [jobs.notes(name) for name in ways] == [["up", "step", "another"]] * 2
    assert [jobs.state(name) for name in ways] == ["PENDING 1"] * 2


def test_a_job_runs_again_if_the_signal_kills_a_step_and_its_script_still_exits_0(jobs, new_spot_node):
    guest = new_spot_node()
    step = f"srun sh -c 'echo up >{jobs.directory}/job.notes; exec sleep 600'"
    jobs.submit("job", on(guest), "#SBATCH --signal=USR1", step, "note ended")
    jobs.notice(guest)
    assert (jobs.state("job"), jobs.notes("job")) == ("PENDING 1", ["up", "ended"])


TRAPS = "for s in HUP USR1 USR2; do trap \"note $s; exit 1\" $s; done; trap 'note TERM; exit 1' TERM"


def test_the_signal_is_the_one_that_sbatch_took(jobs, new_spot_node, tmp_path):
    guest = new_spot_node()
    scripts = {
        "spaced": (["#SBATCH -J 'a' --signal  'b:sigusr2@5' --comment=\"b\""], "USR2"),
        "numbered": (["#SBATCH --sig=B:10"], "USR1"),
        "last": ([OWN, "# A comment.", "#SBATCH --signal=B:HUP # --signal=B:USR2"], "HUP"),
        "quoted": ([f'#SBATCH --comment="$(touch {tmp_path}/run) --signal=B:USR1"'], "TERM"),
        "disabled": ([f"#{OWN}"], "TERM"),
        "late": ([":", OWN], "TERM"),
        "deadly": (["#SBATCH --signal=KILL"], "TERM"),
    }
    for name, (lines, _) in scripts.items():
        jobs.submit(name, on(guest), *lines, TRAPS, WORK)
    jobs.submit("variable", on(guest), OWN, TRAPS, WORK, environment={"SBATCH_SIGNAL": "B:USR2@30"})
    jobs.notice(guest)
    wanted = {name: ["up", signal] for name, (_, signal) in scripts.items()} | {"variable": ["up", "USR2"]}
    assert {name: jobs.notes(name)[:2] for name in wanted} == wanted
    assert {jobs.state(name) for name in wanted} == {"PENDING 1"}
    assert not (tmp_path / "run").exists()


def check_command_lines(jobs, guest):
    jobs.submit("option", on(guest), OWN, TRAPS, WORK, options=["--signal", "B:USR2@60"])
    jobs.submit("argument", on(guest), OWN, TRAPS, WORK, arguments=["--signal=B:HUP"])
    text = f"note() {{ echo $1 >>{jobs.directory}/wrapped.notes; }}\n{TRAPS}\n: --signal=B:HUP\n{WORK}"
    jobs.ids["wrapped"] = jobs.cluster.submit(text, "--signal=B:USR2", "-w", guest.name)
    jobs.notice(guest)
    assert [jobs.notes(name)[1] for name in jobs.ids] == ["USR2", "USR1", "USR2"]


def test_a_signal_on_the_command_line_is_found_where_scontrol_shows_that(jobs, new_spot_node):
    if jobs.cluster.version < (26, 5):
        pytest.skip("scontrol shows no SubmitLine")
    check_command_lines(jobs, new_spot_node())


@needs_accounting
def test_a_signal_on_the_command_line_is_found_through_slurmdbd(new_spot_node, tmp_path):
    with Cluster(cpus=4) as slurm:
        Accounting(slurm)
        slurm.configure({"AccountingStorageEnforce": None})
        slurm.start()
        jobs, guest = Jobs(slurm, tmp_path), new_spot_node(slurm=slurm)
        notice = jobs.notice

        def notice_once_recorded(guest):
            guest.until(lambda: slurm.run("sacct", "-nX", "-oState").stdout.split() == ["RUNNING"] * 3)
            notice(guest)

        jobs.notice = notice_once_recorded
        check_command_lines(jobs, guest)


def test_a_job_without_a_signal_is_requeued_at_once_while_another_saves(jobs, new_spot_node):
    guest = new_spot_node("aws")
    jobs.submit(
        "saves",
        on(guest),
        OWN,
        f"trap 'until [ -e {jobs.directory}/go ]; do sleep .2; done; exit' USR1",
        WORK,
    )
    jobs.submit("plain", on(guest), TRAPS, WORK)
    guest.until(lambda: jobs.notes("saves") and jobs.notes("plain"))
    guest.spot_notice = True
    guest.until(lambda: jobs.state("plain") == "PENDING 1")
    assert (jobs.state("saves"), jobs.notes("plain")) == ("RUNNING 0", ["up", "TERM"])
    assert not (jobs.directory / f"{guest.name}.done").exists()
    (jobs.directory / "go").touch()
    jobs.notice(guest)


def test_the_configured_signal_is_for_jobs_that_have_none_and_can_be_requeued(jobs, new_spot_node):
    guest = new_spot_node(checkpoint_signal="B:HUP", checkpoint_time=4)
    jobs.submit("plain", on(guest), TRAPS, WORK)
    jobs.submit("own", on(guest), OWN, TRAPS, WORK)
    jobs.submit("once", on(guest), "#SBATCH --no-requeue", TRAPS, "trap 'note URG' URG", WORK)
    traps = "trap 'note USR1' USR1; trap 'note URG' URG"
    jobs.submit("once_own", on(guest), "#SBATCH --no-requeue", OWN, traps, WORK)
    jobs.notice(guest)
    guest.until(lambda: len(jobs.notes("once")) > 1)
    assert [jobs.notes(name)[1:] for name in jobs.ids] == [["HUP"], ["USR1"], ["URG"], ["USR1"]]
    assert [jobs.state(name) for name in jobs.ids] == ["PENDING 1"] * 2 + ["RUNNING 0"] * 2


def test_only_the_tasks_of_an_array_that_are_on_the_node_get_the_signal(jobs, new_node, new_spot_node):
    guest, other = new_spot_node(), new_node("local")
    step = (
        f"srun sh -c 'trap \"echo USR1 >>$0; exit 1\" USR1; echo up >$0; sleep 600 & wait' {jobs.directory}"
    )
    lines = ["#SBATCH --array=1-3 --hold --signal=USR1", f"{step}/task$SLURM_ARRAY_TASK_ID.notes"]
    array = jobs.submit("task", on(guest), *lines)
    # The last task to start keeps the array's own id.
    jobs.cluster.run("scontrol", "update", f"JobId={array}_1", f"ReqNodeList={other.name}")
    jobs.cluster.run("scontrol", "release", array)
    tasks = ["task1", "task2", "task3"]
    jobs.notice(guest, up=tasks)
    assert [jobs.notes(task) for task in tasks] == [["up"], ["up", "USR1"], ["up", "USR1"]]
    assert sorted(jobs.state("task").splitlines()) == ["PENDING 1", "PENDING 1", "RUNNING 0"]


@pytest.mark.parametrize("when", ["together", "apart"])
def test_a_job_on_two_nodes_gets_one_signal_and_one_requeue(jobs, new_spot_node, when):
    first, second = new_spot_node(checkpoint_time=8), new_spot_node(checkpoint_time=8)
    jobs.submit("job", on(first, second), OWN, "trap 'note USR1' USR1", WORK)
    if when == "apart":
        first.until(lambda: jobs.notes("job"))
        second.spot_notice = True
        first.until(lambda: "USR1" in jobs.notes("job"))
    assert jobs.notice(first, second) > 4
    assert (jobs.state("job"), jobs.notes("job")) == ("PENDING 1", ["up", "USR1"])


def test_a_job_that_fails_on_another_node_runs_again_and_spares_its_dependents(jobs, new_node, new_spot_node):
    batch_host, guest = new_node("local"), new_spot_node()
    for name in ("alone", "awaited"):
        job = jobs.submit(name, on(batch_host, guest), f"#SBATCH -J {name}", OWN, TRAPS, WORK)
    jobs.submit("next", f"#SBATCH --dependency=afterok:{job} --kill-on-invalid-dep=yes", on(batch_host), ":")
    jobs.notice(guest, up=["alone", "awaited"])
    assert [jobs.state(name) for name in jobs.ids] == ["PENDING 1", "PENDING 1", "PENDING 0"]
    assert [jobs.notes(name)[1] for name in ("alone", "awaited")] == ["USR1", "TERM"]


def test_a_shutdown_that_comes_with_the_notice_leaves_15_seconds_to_save(jobs, new_spot_node):
    guest = new_spot_node()
    jobs.submit("job", on(guest), OWN, "trap 'sleep 10; note saved' USR1", WORK)
    guest.add_systemd()
    (guest.root / "system").write_text("stopping")
    assert 13 < jobs.notice(guest) < 30
    assert (jobs.state("job"), jobs.notes("job")) == ("PENDING 1", ["up", "saved"])


def test_a_heterogeneous_job_gets_the_signal_of_its_first_part_and_is_requeued_whole(new_spot_node, tmp_path):
    with Cluster(SchedulerParameters="bf_interval=1") as slurm:
        slurm.start()
        jobs, guest, other = Jobs(slurm, tmp_path), new_spot_node(slurm=slurm), new_spot_node(slurm=slurm)
        jobs.submit("job", on(guest), OWN, "#SBATCH hetjob", on(other), TRAPS, WORK)
        jobs.notice(guest)
        assert (jobs.state("job").splitlines(), jobs.notes("job")) == (["PENDING 1"] * 2, ["up", "USR1"])


def test_a_task_prolog_can_print_the_instances_file_to_give_each_task_its_variables(new_node, tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text(f"#!/bin/sh\ncat {tmp_path}/i-*/run/slurm-burst-node/env 2>/dev/null || true\n")
    prolog.chmod(0o755)
    with Cluster(TaskProlog=prolog) as slurm:
        slurm.start()
        guest = new_node("aws", slurm)
        shown = slurm.run("srun", "-w", guest.name, "printenv", "SLURM_BURST_INSTANCE_TYPE")
        assert shown.stdout == "c5.large\n"

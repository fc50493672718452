"""What the planner relies on from a Controller, for each client, on a real slurmctld."""

import getpass
import sys
import time
from dataclasses import replace

import pytest

from slurm_burst import hostlist
from slurm_burst.slurm.types import NO_ADDRESS, OURS, Binding, Job, Node, SlurmError, SlurmUnreachable
from slurm_burst.text import printable
from tests.slurm.cluster import HOSTILE, Cluster, as_read, connect_to, wait_until

ASLEEP = frozenset({"IDLE", "CLOUD", "POWERED_DOWN"})
HOUR = 3600


def job_in(controller, id, state):
    return wait_until(lambda: (job := controller.jobs()[id]).state == state and job)


def tasks_of(controller, array):
    return {job.array_task: job for job in controller.jobs().values() if job.array_id == array}


def binding_shown(node):
    return node.address, node.hostname, node.instance_id


def binding_wanted(binding, cluster):
    return binding.address, binding.instance_id, binding.instance_id if cluster.version >= (23, 11) else ""


# The controller.


def test_settings_are_spelled_as_scontrol_spells_them(controller, cluster):
    settings = controller.settings()
    assert settings["StateSaveLocation"] == str(cluster.directory / "state")
    assert settings["ResumeTimeout"] == "3600 sec"
    assert settings["SlurmctldHost[0]"] == f"{cluster.hosts[0]}(127.0.0.1)"
    assert settings["SLURM_VERSION"].startswith("{}.{:02}.".format(*cluster.version))


def test_a_lone_controller_is_in_charge(controller):
    assert controller.in_charge()


def test_of_a_pair_the_first_that_answers_is_in_charge(client):
    script = (
        "import pathlib, sys; sys.path.insert(0, sys.argv[3]); from tests.slurm.cluster import connect_to;"
        "print(connect_to(sys.argv[1], pathlib.Path(sys.argv[2])).in_charge())"
    )
    with Cluster(1, backup=True) as pair:
        pair.start()

        def in_charge(index):
            command = [sys.executable, "-c", script, client, str(pair.conf), __file__.partition("/tests/")[0]]
            return pair.run(*pair.as_slurm_user(command, index), check=False).stdout.strip()

        assert [in_charge(0), in_charge(1)] == ["True", "False"]
        pair.stop_controller(0)
        wait_until(lambda: in_charge(1) == "True")


def test_with_the_controller_dead_every_call_fails_and_works_again_once_it_is_back(client):
    with Cluster(1) as cluster:
        cluster.start()
        impatient = cluster.conf.with_name("impatient.conf")
        impatient.write_text(cluster.conf.read_text() + "MessageTimeout=2\n")
        controller, unused = connect_to(client, impatient), connect_to(client, impatient)
        assert controller.in_charge()
        assert controller.jobs() == {}
        cluster.stop_controller()
        for call in (
            unused.settings,
            unused.in_charge,
            controller.nodes,
            controller.jobs,
            lambda: controller.bind([Binding("c1", "127.0.0.9", "i-1", "small")]),
            lambda: controller.unbind(["c1"]),
            lambda: controller.change_nodes(["c1"], "DOWN", "why"),
            lambda: controller.comment_jobs([Job(1, "PENDING")], "why"),
            lambda: controller.allow_requeue([Job(1, "PENDING")], True),
            lambda: controller.start_jobs_after([Job(1, "PENDING")], 0),
            lambda: controller.reserve("window", [], 0),
        ):
            with pytest.raises(SlurmUnreachable):
                call()
        cluster.start_controller()
        assert controller.jobs() == {}


def test_a_broken_slurm_conf_is_an_error_and_not_the_end_of_the_process(client, tmp_path):
    (tmp_path / "slurm.conf").write_text("NoSuchKey=1\n")
    with pytest.raises(SlurmError, match="NoSuchKey"):
        connect_to(client, tmp_path / "slurm.conf").jobs()


def test_the_environment_filters_and_reshapes_nothing(client, controller, cluster, monkeypatch):
    (name,) = cluster.fresh_nodes(1)
    controller.change_nodes([name], "DOWN", "why")
    id = cluster.sbatch("--hold", "--array=1-30")
    job = wait_until(lambda: (job := controller.jobs()[id]).reason == "JobHeldUser" and job)
    for key, value in {
        **{"SQUEUE_PARTITION": "local", "SQUEUE_USERS": "daemon", "SQUEUE_STATES": "R", "SQUEUE_ARRAY": "1"},
        **{"SQUEUE_FORMAT": "%j", "SQUEUE_FORMAT2": "Name", "SCONTROL_FEDERATION": "1", "TZ": "XYZ-9"},
        **{"SLURM_CLUSTERS": "other", "SLURM_TIME_FORMAT": "relative", "SLURM_BITSTR_LEN": "4"},
        "SLURM_CONF": "/nonexistent",
    }.items():
        monkeypatch.setenv(key, value)
    other = connect_to(client, cluster.conf)
    assert other.jobs()[id] == job
    assert other.nodes()[name] == controller.nodes()[name]


def test_empty_lists_change_nothing(controller, cluster):
    before = controller.nodes()["c200"]
    controller.bind([])
    controller.unbind([])
    controller.change_nodes([], "DOWN", "why")
    controller.comment_jobs([], "why")
    controller.allow_requeue([], True)
    controller.start_jobs_after([], 0)
    controller.reserve("absent", [], 0)
    assert controller.nodes()["c200"] == before


# Nodes.


def test_nodes_are_read_whether_powered_down_or_not(controller, cluster):
    (name,) = cluster.fresh_nodes(1)
    nodes = controller.nodes()
    assert len(nodes) == 201
    assert replace(nodes[name], address="", hostname="", active_features=frozenset()) == Node(
        name, ASLEEP, features={"red", "round"}, partitions={"cloud", "secret"}, cpus=2, memory_mib=900
    )
    assert nodes[name].active_features == {"red", "round"}
    assert {nodes[name].address, nodes[name].hostname} <= {"", name}
    assert nodes["local1"].powered
    assert (nodes["local1"].address, nodes["local1"].features) == ("127.0.0.1", set())


def test_each_change_of_state_shows(controller, cluster):
    down, drained, cycled = names = cluster.fresh_nodes(3)
    before = int(time.time())
    controller.change_nodes([down], "DOWN", "bad fan")
    controller.change_nodes([drained], "DRAIN", "bad disk")
    nodes = controller.nodes()
    assert (nodes[down].state, nodes[down].reason) == (ASLEEP - {"IDLE"} | {"DOWN"}, "bad fan")
    assert (nodes[drained].state, nodes[drained].reason) == (ASLEEP | {"DRAIN"}, "bad disk")
    assert before <= nodes[down].reason_at <= time.time()
    controller.change_nodes([down, drained], "RESUME")
    assert not any(controller.nodes()[name].out_of_service for name in names)

    controller.change_nodes([cycled], "POWER_UP")
    wait_until(lambda: "POWERING_UP" in controller.nodes()[cycled].state)
    controller.change_nodes([cycled], "POWER_DOWN")
    node = controller.nodes()[cycled]
    assert node.state & {"POWER_DOWN", "POWERING_DOWN"}
    assert not node.out_of_service


def test_a_binding_pairs_by_position_and_can_be_undone(controller, cluster):
    first, second, third, fourth = names = cluster.fresh_nodes(4)
    bindings = [
        Binding(third, "127.0.0.10", "i-00000000000000009", "c5.large"),
        Binding(first, "::1", "i-00000000000000010", "c5.large"),
        Binding(fourth, "::ffff:127.0.0.9", "test-q-r-0a1b2c-007", "n2-standard-2"),
        Binding(second, "127.0.0.10", "i-99999999999999999", "m7i.metal-24xl"),
    ]
    controller.bind(bindings)
    nodes = controller.nodes()
    for binding in bindings:
        assert binding_shown(nodes[binding.node]) == binding_wanted(binding, cluster)
        if cluster.version >= (23, 11):
            shown = cluster.run("scontrol", "show", "node", binding.node).stdout.split()
            assert f"InstanceType={binding.instance_type}" in shown
    controller.unbind([third, first, second])
    nodes = controller.nodes()
    assert [(nodes[name].address, nodes[name].hostname) for name in names] == [
        *((NO_ADDRESS, name) for name in names[:3]),
        ("::ffff:127.0.0.9", "test-q-r-0a1b2c-007"),
    ]


def test_a_node_that_is_released_early_names_no_instance(controller, cluster):
    (name,) = cluster.fresh_nodes(1)
    controller.change_nodes([name], "POWER_UP")
    wait_until(lambda: "POWERING_UP" in controller.nodes()[name].state)
    controller.bind([Binding(name, "127.0.0.9", "i-1", "small")])
    controller.change_nodes([name], "DOWN", "why")
    controller.change_nodes([name], "POWER_DOWN")
    wait_until(lambda: "POWERING_DOWN" in controller.nodes()[name].state)
    controller.unbind([name])
    controller.change_nodes([name], "RESUME")
    node = controller.nodes()[name]
    assert binding_shown(node) in [(name, name, ""), (NO_ADDRESS, name, "")]  # 23.11 resets the address
    assert node.state >= ASLEEP


def test_an_unknown_node_is_an_error(controller):
    with pytest.raises(SlurmError, match="Invalid node name"):
        controller.change_nodes(["nowhere"], "DOWN", "why")
    with pytest.raises(SlurmError, match="Invalid node name"):
        controller.bind([Binding("nowhere", "127.0.0.9", "i-1", "small")])


def test_five_thousand_nodes_in_one_call_of_which_one_is_refused(client):
    with Cluster(5000) as cluster:
        cluster.start()
        controller, names = connect_to(client, cluster.conf), cluster.fresh_nodes(5000)[::-1]
        bindings = [
            Binding(name, f"127.1.{n // 250}.{n % 250}", f"{'long-' * 11}{n:x}", "n2-standard-2")
            for n, name in enumerate(names)
        ]
        controller.bind(bindings)
        nodes = controller.nodes()
        assert [binding_shown(nodes[name]) for name in names] == [
            binding_wanted(b, cluster) for b in bindings
        ]
        controller.unbind(names)
        controller.change_nodes(names[:7] + names[8:], "DOWN", "why")
        assert sum(node.out_of_service for node in controller.nodes().values()) == 4999
        with pytest.raises(SlurmError, match="Invalid node state"):
            controller.change_nodes(names, "RESUME")
        assert not any(n.out_of_service or n.hostname != n.name for n in controller.nodes().values())

        job = job_in(controller, cluster.sbatch("--hold", "--nodes=5000", "--ntasks=10000"), "PENDING")
        assert job.cpus == 10_000


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_our_reason_reads_back_as_printable_gives_it(controller, cluster, text):
    (name,) = cluster.fresh_nodes(1)
    binding = Binding(name, "127.0.0.9", "i-1", "small")
    controller.bind([binding])
    cluster.update(f"NodeName={name}", f"Comment={text}", f"Extra={text}")
    for reason in (text, OURS + text):
        controller.change_nodes([name], "DOWN", reason)
        node = controller.nodes()[name]
        assert node.reason == printable(reason)
        assert abs(node.reason_at - time.time()) < HOUR
        assert binding_shown(node) == binding_wanted(binding, cluster)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_an_admins_text_on_a_node_stays_text(controller, cluster, text):
    (name,) = cluster.fresh_nodes(1)
    before = controller.nodes()
    cluster.update(f"NodeName={name}", f"Comment={text} Reason=none", f"Extra={text}")
    assert controller.nodes()[name] == before[name]
    cluster.update(f"NodeName={name}", "State=DRAIN", f'Reason="{text}"')
    nodes = controller.nodes()
    assert nodes.keys() == before.keys()
    assert nodes[name].reason.split() == as_read(text).split()
    assert replace(nodes[name], reason="", reason_at=0) == replace(before[name], state=ASLEEP | {"DRAIN"})


# Jobs.


def test_a_job_is_read_while_it_waits_and_while_its_nodes_boot(controller, cluster):
    names, before = cluster.fresh_nodes(2), int(time.time())
    options = ["--hold", "--exclusive", "--account=physics", "--time=1-02:03:00", "--no-requeue", "--nodes=2"]
    id = cluster.sbatch(*options, "--partition=secret,cloud", f"--nodelist={','.join(names)}")
    job = controller.jobs()[id]
    assert before <= job.submitted_at <= time.time()
    assert replace(job, submitted_at=0, partitions=tuple(sorted(job.partitions))) == Job(
        *(id, "PENDING", (), ("cloud", "secret"), id, "", getpass.getuser(), "physics"),
        requeue=False,
        cpus=2,
        time_limit=26 * HOUR + 180,
        reason="JobHeldUser",
        required_nodes=hostlist.fold(names),
        node_count=2,
    )
    cluster.run("scontrol", "release", str(id))
    job = job_in(controller, id, "CONFIGURING")
    assert (job.nodes, job.cpus, len(job.partitions), job.reason) == (tuple(names), 4, 1, "None")
    assert before <= job.started_at <= time.time()
    assert all(controller.nodes()[name].busy for name in names)


def test_a_finished_job_is_read_and_does_not_stop_a_change_to_others(controller, cluster):
    cluster.run("srun", "--partition=local", "true")
    done = job_in(controller, max(controller.jobs()), "COMPLETED")
    assert (done.batch, done.nodes, done.time_limit) == (False, ("local1",), None)
    assert (done.name, done.exit_code) == ("true", "0:0")
    assert 0 < done.submitted_at <= done.started_at <= done.ends_at <= time.time()
    held = job_in(controller, cluster.sbatch("--hold"), "PENDING")
    with pytest.raises(SlurmError, match="Invalid job id"):
        controller.allow_requeue([Job(999_999, "PENDING"), done, held], False)
    assert not controller.jobs()[held.id].requeue


def test_a_finished_job_has_its_exit_code(controller, cluster):
    for script, state, code in (("exit 3", "FAILED", "3:0"), ("kill -9 $$", "FAILED", "0:9")):
        assert job_in(controller, cluster.sbatch("-p", "local", script=script), state).exit_code == code


def test_without_accounting_no_account_has_a_parent(controller):
    assert controller.account_parents() == {}


def test_waiting_jobs_come_in_order_of_priority(controller, cluster):
    low, high, middle = (cluster.sbatch("--begin=now+1day", f"--priority={n}") for n in (10, 30, 20))
    assert [id for id in controller.jobs() if id in (low, middle, high)] == [high, middle, low]


def test_a_change_to_a_job_leaves_the_rest_of_it_alone(controller, cluster):
    options = ["--mail-type=END", "--mem=100", "--nice=5", "--time=9", "--comment=mine", "--cpus-per-task=2"]
    id = cluster.sbatch("--hold", "--no-requeue", "--exclusive", "--signal=USR1", *options)

    def shown():
        words = cluster.run("scontrol", "show", "job", str(id)).stdout.split()
        return {word for word in words if not word.startswith("LastSchedEval=")}

    before, job = shown(), controller.jobs()[id]
    controller.allow_requeue([job], True)
    controller.comment_jobs([job], "why")
    assert controller.jobs()[id] == replace(job, requeue=True, comment="why")
    assert shown() ^ before == {"Requeue=0", "Requeue=1", "AdminComment=why"}
    controller.allow_requeue([job], False)
    controller.comment_jobs([job], "")
    assert controller.jobs()[id] == job


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_text_on_a_job_stays_text_and_our_comment_reads_back(controller, cluster, text):
    id = cluster.sbatch("--hold", f"--account={text}", f"--job-name={text}", f"--comment={text}")
    cluster.update(f"JobId={id}", f"AdminComment={text}")
    job = controller.jobs()[id]
    assert (job.state, job.reason, job.comment) == ("PENDING", "JobHeldUser", as_read(text))
    assert job.account.lower() == as_read(text).lower()
    for comment in (printable(OURS + text), f"{job.comment} {printable(OURS + text)}"):
        controller.comment_jobs([job], comment)
        assert controller.jobs()[id] == replace(job, comment=comment)


def test_the_hold_after_a_requeue_can_be_lengthened_and_lifted(controller, cluster):
    (name,) = cluster.fresh_nodes(1)
    id = cluster.sbatch(f"--nodelist={name}")
    job_in(controller, id, "CONFIGURING")
    controller.change_nodes([name], "DOWN", "why")
    job = job_in(controller, id, "PENDING")
    assert (job.restarts, job.nodes) == (1, ())

    def eligible_at():
        shown = cluster.run("scontrol", "show", "job", str(id), environment={"SLURM_TIME_FORMAT": "%s"})
        return int(shown.stdout.partition("EligibleTime=")[2].split()[0])

    for delay in (HOUR + 0.2, 0):
        before = int(time.time())
        controller.start_jobs_after([job], delay)
        assert before + int(delay) <= eligible_at() <= time.time() + delay


def test_a_requeue_takes_only_that_job_and_leaves_its_node(controller, cluster):
    array = array_on(cluster, cluster.fresh_nodes(2), "0-1")
    # The last task has the array's own id.
    last = job_in(controller, array, "CONFIGURING")
    controller.requeue([last])
    assert job_in(controller, array, "PENDING").restarts == 1
    assert tasks_of(controller, array)["0"].state == "CONFIGURING"
    assert not controller.nodes()[last.nodes[0]].out_of_service


def array_on(cluster, names, tasks):
    """Only as many tasks can start as there are nodes."""
    cluster.run("scontrol", "create", f"PartitionName=for-{names[0]}", f"Nodes={','.join(names)}")
    return cluster.sbatch(f"--partition=for-{names[0]}", "--exclusive", f"--array={tasks}")


def test_the_last_task_has_the_arrays_id_and_is_changed_alone(controller, cluster):
    array = array_on(cluster, cluster.fresh_nodes(3), "0-2")
    job_in(controller, array, "CONFIGURING")
    tasks = tasks_of(controller, array)
    assert tasks["2"].id == array
    assert len({task.nodes for task in tasks.values()}) == 3
    controller.comment_jobs([tasks["2"]], "last")
    controller.comment_jobs([tasks["0"]], "first")
    comments = {number: task.comment for number, task in tasks_of(controller, array).items()}
    assert comments == {"0": "first", "1": "", "2": "last"}


def test_a_requeued_task_is_kept_apart_from_those_yet_to_start(controller, cluster):
    array = array_on(cluster, cluster.fresh_nodes(2), "0-900%50")
    tasks = wait_until(lambda: "2-900" in (tasks := tasks_of(controller, array)) and tasks)
    controller.change_nodes(tasks["0"].nodes, "DOWN", "why")
    requeued = job_in(controller, tasks["0"].id, "PENDING")
    assert (requeued.array_task, requeued.restarts) == ("0", 1)
    controller.comment_jobs([requeued], "lost")
    controller.comment_jobs([controller.jobs()[array]], "waits")
    comments = {number: task.comment for number, task in tasks_of(controller, array).items()}
    assert comments == {"0": "lost", "1": "", "2-900": "waits"}


@pytest.mark.parametrize("tasks", ["1-99:2", ",".join(str(n * n) for n in range(31))], ids=["step", "long"])
def test_waiting_tasks_that_make_no_plain_range_are_changed_as_one(controller, cluster, tasks):
    array = cluster.sbatch("--hold", f"--array={tasks}")
    controller.comment_jobs([controller.jobs()[array]], "waits")
    assert [task.comment for task in tasks_of(controller, array).values()] == ["waits"]


def test_each_part_of_a_heterogeneous_job_is_a_job(controller, cluster):
    first, second = cluster.fresh_nodes(2)
    leader = cluster.sbatch(f"--nodelist={first}", ":", f"--nodelist={second}")
    parts = [job_in(controller, id, "CONFIGURING") for id in (leader, leader + 1)]
    assert [(part.nodes, part.array_id) for part in parts] == [((first,), leader), ((second,), leader + 1)]
    assert [part.het_id for part in parts] == [leader, leader]
    controller.comment_jobs(parts[:1], "both")
    controller.comment_jobs(parts[1:], "second")
    assert [controller.jobs()[part.id].comment for part in parts] == ["both", "second"]


# Reservations.


def reservation(cluster, name):
    shown = cluster.run("scontrol", "-o", "show", "reservations", environment={"SLURM_TIME_FORMAT": "%s"})
    for line in shown.stdout.splitlines():
        if line.startswith(f"ReservationName={name} "):
            return dict(word.split("=", 1) for word in line.split() if "=" in word)
    return None


def test_a_reservation_is_made_moved_and_removed(controller, cluster):
    first, second = cluster.fresh_nodes(2)
    name, soon = f"slurm-burst-{first}", int(time.time()) + HOUR
    controller.change_nodes([second], "DOWN", "blocked")
    for nodes, start in [
        ([first], soon),
        ([first], soon),
        ([first], soon + HOUR),
        ([second], soon + HOUR),
        ([second], soon),
        ([second], 1),
        ([first], 1),
        ([first], soon),
        ([first], 1),
    ]:
        controller.reserve(name, nodes, start)
        shown = reservation(cluster, name)
        assert [shown["Nodes"]] == nodes
        assert int(shown["StartTime"]) == start if start > 1 else int(shown["StartTime"]) <= time.time()
        assert int(shown["EndTime"]) > soon + 360 * 24 * HOUR
    controller.reserve(name, [], 0)
    assert reservation(cluster, name) is None


def test_a_reservation_that_has_begun_is_never_lifted_by_a_repeat_or_a_change_of_nodes(controller, cluster):
    first, second = cluster.fresh_nodes(2)
    name = f"slurm-burst-{first}"
    controller.reserve(name, [first], 1)
    began = reservation(cluster, name)["StartTime"]
    # One that was deleted and made again would show a later start.
    time.sleep(1.1)
    for nodes in ([first], [first, second]):
        controller.reserve(name, nodes, 1)
        assert controller.reservations()[name].nodes == set(nodes)
        assert reservation(cluster, name)["StartTime"] == began
    controller.reserve(name, [], 0)


def test_a_job_that_would_run_into_the_reservation_waits(controller, cluster):
    nodes = cluster.fresh_nodes(1)
    name, where = f"slurm-burst-{nodes[0]}", f"--nodelist={nodes[0]}"
    controller.reserve(name, nodes, time.time() + HOUR)
    endless, long, short = (cluster.sbatch(where, f"--time={limit}") for limit in ("infinite", 90, 30))
    job_in(controller, short, "CONFIGURING")
    controller.reserve(name, nodes, time.time() + 1.2 * HOUR)
    assert [controller.jobs()[id].state for id in (endless, long)] == ["PENDING", "PENDING"]
    controller.reserve(name, nodes, time.time() + 2 * HOUR)
    job_in(controller, long, "CONFIGURING")
    assert controller.jobs()[endless].state == "PENDING"


def test_a_change_to_the_waiting_tasks_of_an_array_with_a_step_reaches_no_other_task(controller, cluster):
    own, ours = cluster.fresh_nodes(2)
    array = cluster.sbatch("--array=1-900:3", "--begin=now+1day", "--partition=cloud")
    cluster.run("scontrol", "update", f"JobId={array}_10", "StartTime=now+2days", f"ExcNodeList={own}")

    def parts():
        jobs = (job for job in controller.jobs().values() if job.array_id == array)
        return sorted(jobs, key=lambda job: job.holds_many_tasks)

    single, waiting = parts()
    controller.start_jobs_after([waiting], HOUR)
    controller.exclude_nodes([waiting], ours)
    assert [round((job.started_at - time.time()) / HOUR) for job in parts()] == [48, 1]
    assert [controller.excluded_nodes(job) for job in (single, waiting)] == [own, ours]
    cluster.run("scancel", str(array))

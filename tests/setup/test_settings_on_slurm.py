"""What the table of settings says of Slurm, and the fixes that it gives, tried on real Slurm."""

import os
import re
import time

import pytest

from slurm_burst.demo.private_slurm import PrivateSlurm
from slurm_burst.errors import BurstError
from tests.harness.site import Site, one_queue
from tests.setup.test_conf_install import install, refusal
from tests.setup.test_settings import CONFIGLESS, SIZE, write_files
from tests.setup.test_topology_on_slurm import InstalledSite

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def without_include(desk, slurm):
    """Takes out the harness's Include, which has a full path, and with it the file's last line end."""
    desk.slurm_conf.write_text(desk.slurm_conf.read_text().rpartition("\nInclude")[0])
    slurm.include_file.unlink()


@as_root
def test_a_configless_node_joins_once_an_include_has_a_bare_name_and_gets_our_switches(desk_at):
    with PrivateSlurm(settings={"TopologyPlugin": "topology/tree"}) as slurm:
        desk, own = desk_at(slurm.directory), slurm.directory / "site/own.conf"
        slurm.configure({"SlurmdPort": slurm.ports.of("q-r-1")})
        without_include(desk, slurm)
        start = desk.slurm_conf.read_text()
        write_files(
            desk,
            {
                "slurm.conf": f"{start}\nInclude {own}",
                "site/own.conf": "NodeName=own1 NodeAddr=127.0.0.2\n",
                "topology.conf": "SwitchName=rack Nodes=own1\n",
            },
        )
        desk.write(top=CONFIGLESS, **SIZE)
        assert "write `Include own.conf`" in refusal(desk)
        (desk.directory / "own.conf").symlink_to(own)
        desk.slurm_conf.write_text(f"{start}\nInclude own.conf")
        install(desk)
        slurm.start()
        # Until it has a config, slurmd knows only munge's default socket.
        script = f"""mount -t tmpfs tmpfs /run && mkdir /run/munge && mount -t tmpfs tmpfs {own.parent} &&
            ln -s {slurm.directory}/run/munge.sock /run/munge/munge.socket.2 && unset SLURM_CONF &&
            exec slurmd -D -b -N q-r-1 --conf-server 127.0.0.1:{slurm.settings["SlurmctldPort"]}"""
        slurmd = slurm.spawn("configless.log", ["unshare", "--mount", "sh", "-c", script])
        deadline = time.monotonic() + 60
        while "SlurmdStartTime=None" in slurm.run("scontrol", "show", "node", "q-r-1").stdout:
            assert slurmd.wait(0.1) is None, slurm.logs()
            assert time.monotonic() < deadline, slurm.logs()
        cache = slurm.directory / "spool/q-r-1/conf-cache"
        assert "Nodes=q-r-[1-4]" in (cache / "slurm-burst-topology.conf").read_text()
        assert "own1" in (cache / "own.conf").read_text()


def test_srun_runs_once_cloud_dns_is_removed():
    with InstalledSite({}) as site:
        config = one_queue(site.local.source(), max_nodes=1, cpus=1, memory=500)
        with pytest.raises(BurstError, match="Remove it from SlurmctldParameters"):
            site.start(config, settings={"SlurmctldParameters": "power_save_interval=1,cloud_dns"})
        site.slurm.configure({"SlurmctldParameters": "power_save_interval=1"})
        site.write_include()
        site.slurm.start()
        site.start_daemon()
        assert site.srun("printenv", "SLURMD_NODENAME").stdout == "q-r-1\n"


@pytest.mark.long
def test_with_job_requeue_off_a_job_that_asks_for_it_survives_a_reclaim():
    with Site() as site:
        config = one_queue(site.ec2.source(capacity="spot"), max_nodes=2, cpus=2, memory=500)
        site.start(config, settings={"JobRequeue": 0})
        assert "sbatch --requeue" in site.burst("conf").stderr
        script = '[ "$SLURM_RESTART_COUNT" ] || { echo started; sleep 600; }'
        lost, kept = (site.sbatch(script, "-wq-r-1", *options) for options in ([], ["--requeue"]))
        site.wait_until(lambda: site.output(lost) and site.output(kept))
        site.ec2.end(site.machine_of("q-r-1").id, by="reclaim")
        site.wait_until(lambda: site.job(kept, "RestartCnt") == "1")
        site.wait_for_job(lost, "NODE_FAIL")


@as_root
def test_root_can_use_a_queue_after_the_fix_for_disable_root_jobs(desk_at):
    with PrivateSlurm(settings={"DisableRootJobs": "YES"}) as slurm:
        desk = desk_at(slurm.directory)
        resources = {"r": {"max_nodes": 1, **SIZE, "sources": [{"cloud": "local", "directory": "/cloud"}]}}
        fixed = {"resources": resources, "partition": {"DisableRootJobs": "NO"}}
        desk.write_queues({"closed": {"resources": resources}, "open": fixed})
        assert "test-node` in closed." in install(desk).stderr
        slurm.start()
        assert [
            slurm.run("sbatch", "--test-only", f"-p{queue}", "--wrap=true", check=False).returncode
            for queue in ("closed", "open")
        ] == [1, 0]


def test_a_queue_inherits_just_the_defaults_that_conf_names(desk_at):
    line = """AllocNodes=login AllowGroups=root Alternate=own DefaultTime=00:10:00 DenyAccounts=guests
        DisableRootJobs=YES GraceTime=7 Hidden=YES LLN=YES MaxCPUsPerNode=9 MaxMemPerNode=900 MaxNodes=3
        MaxTime=01:30:00 OverSubscribe=FORCE:2 OverTimeLimit=5 PriorityJobFactor=6 PriorityTier=4 ReqResv=YES
        RootOnly=YES SelectTypeParameters=CR_CORE TRESBillingWeights=CPU=2"""
    # Each default, and how `scontrol show partition` shows it if that is another way.
    defaults = dict.fromkeys(line.split(), "") | {"ExclusiveUser=YES": "Exclusive(User=YES|=USER)"}
    with PrivateSlurm(settings={"SelectTypeParameters": "CR_Core"}) as slurm:
        if slurm.version >= (23, 11):
            defaults["PowerDownOnIdle=YES"] = ""
        if slurm.version >= (24, 5):
            defaults["ExclusiveTopo=YES"] = "Exclusive(Topo=YES|=TOPO)"
        slurm.configure({"PartitionName": f"DEFAULT {' '.join(defaults)}"})
        desk = desk_at(slurm.directory)
        desk.write(**SIZE)
        named = re.findall(r"(\S+) on a DEFAULT line also applies", install(desk).stderr)
        slurm.start()
        shown = slurm.run("scontrol", "--all", "show", "partition", "q").stdout
        inherited = [each for each, other in defaults.items() if re.search(rf"\b{other or each}\s", shown)]
        assert sorted(named) == sorted(inherited)


@pytest.mark.parametrize(
    ("settings", "files", "words"),
    [
        ({"PartitionName": "both Nodes=own1,q-r-1"}, {}, "names q-r-1"),
        ({"NodeSet": "s Nodes=q-r-1", "PartitionName": "both Nodes=s"}, {}, "names q-r-1"),
        ({}, {"topology.conf": "SwitchName=top Switches=slurm-burst-q-r\n"}, "the switch slurm-burst-q-r"),
    ],
)
def test_uninstall_refuses_what_slurmctld_would_not_start_on(desk_at, settings, files, words):
    own = {
        "TopologyPlugin": "topology/tree",
        "NodeName": "own1 NodeAddr=127.0.0.1",
        "partitionname": "own Nodes=own1",
    }
    with PrivateSlurm(settings=own) as slurm:
        desk = desk_at(slurm.directory)
        write_files(desk, {"topology.conf": "SwitchName=rack Nodes=own1\n"})
        desk.write(**SIZE)
        install(desk)
        more = {"slurm.conf": "".join(f"{key}={value}\n" for key, value in settings.items()), **files}
        write_files(desk, {name: (desk.directory / name).read_text() + text for name, text in more.items()})
        slurm.start()
        slurm.stop_controller()
        assert words in refusal(desk, "--uninstall")
        write_files(desk, {"slurm-burst.conf": "\n", "slurm-burst-topology.conf": "\n"})
        with pytest.raises(BurstError, match=r"fatal: .*(Invalid node names|invalid child)"):
            slurm.start_controller()

"""The programs that slurmstepd starts, on a node whose slurmd has the wrapper that makes names resolve."""

import json

import pytest

from tests.node.cluster import Cluster

pytestmark = pytest.mark.long


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


# -s moves slurmd out of the root directory.
@pytest.mark.parametrize("settings", [{}, {"slurmd_options": ["-s"]}], ids=["default", "slurmd -s"])
def test_task_prologs_and_epilogs_run_while_names_resolve(new_node, tmp_path, settings):
    sites = program(tmp_path / "sites", "echo export SITE=site")
    users = program(tmp_path / "users", "echo export OWN=own")
    epilog = program(tmp_path / "epilog", f"touch {tmp_path}/ended")
    with Cluster(TaskProlog=sites, TaskEpilog=epilog) as slurm:
        slurm.start()
        guest = new_node("aws", slurm, **settings)
        task = ("sh", "-c", f"echo $SITE $OWN; grep c24 {guest.root}/etc/hosts")
        with slurm.address_list(f"c24,10.0.0.9,i-other {guest.name},127.0.0.1,{guest.id}"):
            shown = slurm.run("srun", "-w", guest.name, f"--task-prolog={users}", *task)
        assert shown.stdout == "site own\n10.0.0.9 c24 #slurm-burst-peer\n"
        assert (tmp_path / "ended").exists()


def test_the_commands_of_a_container_runtime_run(new_node, tmp_path):
    """A release that starts a TaskProlog directly may still start these through slurmstepd's path."""
    state = tmp_path / "state"
    commands = {
        "Create": f"""echo '{{"status": "created"}}' >{state}""",
        "Start": f"""echo '{{"status": "stopped"}}' >{state}""",
        "Query": f"cat {state}",
        "Kill": "true",
        "Delete": f"touch {tmp_path}/deleted",
    }
    bundle = tmp_path / "bundle"
    (bundle / "rootfs").mkdir(parents=True)
    (bundle / "config.json").write_text(json.dumps({"process": {"env": []}, "root": {"path": "rootfs"}}))
    with Cluster() as slurm:
        lines = [f"RunTime{name}={program(tmp_path / name, text)}\n" for name, text in commands.items()]
        (slurm.directory / "oci.conf").write_text("".join(lines))
        slurm.start()
        guest = new_node("aws", slurm)
        slurm.run("srun", "-w", guest.name, f"--container={bundle}", "/bin/true")
        assert (tmp_path / "deleted").exists()

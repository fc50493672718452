"""A model of the gate: each job stays CONFIGURING until a pass has seen it there and has judged it."""

from slurm_burst.daemon.requests import Request


class ModelGate:
    """`lets_by` says whether a job that arrives is let by unchecked, as when too many wait already."""

    def __init__(self, simulation, lets_by=lambda job: False, waits_for_boot=False):
        self._waits_for_boot = waits_for_boot  # as the real one does; a budget's check comes sooner anyway
        self.sim, self._lets_by = simulation, lets_by
        # Each holds runs, as a job's id and restarts.
        self._arrived, self._released, self._let_by = set(), set(), set()
        simulation.slurm.gate, simulation.on_daemon_start = self._has_returned, self._attach
        simulation.slurm.prologs = {"PrologSlurmctld": "/etc/slurm/slurm-burst-gate"}
        for host in simulation.hosts:
            if host.engine:
                self._attach(host)

    def has_let_by(self, job):
        return (job.id, job.restarts) in self._let_by

    def _attach(self, host):
        host.engine.at_gate = lambda: [job.nodes for job in self._waiting()]
        host.engine.decider.jobs_at_gate = lambda: [job.id for job in self._waiting()]
        host.engine.quick_check.waiting = lambda: {job.id: job.nodes for job in self._waiting()}
        host.engine.quick_check.release = lambda id: self._released.add((id, self.sim.slurm.job[id].restarts))
        host.engine.on_pass.append(self._release)

    def _waiting(self):
        jobs = (job for job in self.sim.slurm.job.values() if job.state == "CONFIGURING")
        return [job for job in jobs if not self.has_let_by(job)]

    def _release(self, done):
        for job in self._waiting():
            has_seen = job.started_at + self.sim.clock_error <= done.jobs_as_of
            nodes = (done.fresh_nodes.get(name) for name in job.nodes)
            is_booting = self._waits_for_boot and not all(node and node.powered for node in nodes)
            if has_seen and not is_booting and job.id not in done.plan.unchecked:
                self._released.add((job.id, job.restarts))

    def _has_returned(self, job):
        run = (job.id, job.restarts)
        if run not in self._arrived:
            self._arrived.add(run)
            if run not in self._released and self._lets_by(job):
                self._let_by.add(run)
            else:
                self.sim.host.request(Request("resume", self.sim.wall_clock(), ""))
        return run in self._released or run in self._let_by

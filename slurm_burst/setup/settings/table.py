"""Every setting of slurm.conf, gres.conf and cgroup.conf from 22.05 to 26.05, and what it means for us.

An entry is HARMLESS, a `Notice` to give wherever the setting appears, or a rule: a function that compares
the setting with the config. `Key=flag` stands for one flag or value of a setting. Flags without an entry
are harmless. A setting without an entry is newer than this table, and gets a note.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from slurm_burst.backends.interface import Finding
from slurm_burst.setup.findings import Level, at, note, warning
from slurm_burst.setup.settings import (
    defaults,
    gres,
    jobs,
    mixing,
    nodes,
    over_time,
    overflow,
    partitions,
    power,
    references,
    topology,
)
from slurm_burst.setup.settings.cluster import Cluster
from slurm_burst.setup.slurm_conf import Record, Setting
from slurm_burst.setup.topology import switches


@dataclass(frozen=True, slots=True)
class Notice:
    """What a setting does to cloud nodes whatever the config says. An error makes `conf` refuse."""

    level: Level
    effect: str  # the rest of a sentence that starts with the setting
    fix: str


Rule = Callable[[Cluster], Iterable[Finding]]
Table = dict[str, Notice | Rule | None]
HARMLESS = None


def _each(names: str, entry: Notice | Rule | None) -> Table:
    return dict.fromkeys(names.split(), entry)


def _refuse(effect: str, fix: str = "Remove it.") -> Notice:
    return Notice("error", effect, fix)


def _warn(effect: str, fix: str = "Remove it, unless you rely on it.") -> Notice:
    return Notice("warning", effect, fix)


_ON_THE_IMAGE = Notice(
    "note", "also runs on cloud nodes", "Put it on the image or a mount, at the same path."
)
_NEEDS_HARDWARE = Notice(
    "note", "needs hardware that instances lack", "See that `slurm-burst test-node` passes."
)
_INHERITED = Notice(
    "note",
    "on a DEFAULT line also applies to the cloud queues",
    "To change it, set it in a queue's `partition`.",
)
_MOVE_INCLUDE = "Put the Include of the cloud nodes above this line."

SLURM_CONF: Table = {
    # We generate these, or add to them.
    **_each("ResumeProgram SuspendProgram ResumeFailProgram", power.programs),
    **_each("PrivateData GresTypes", power.lists),
    **_each("ResumeRate SuspendRate", power.rates),
    **_each("DefMemPerNode DefMemPerCPU DefMemPerGPU DefCpuPerGPU", defaults.overrides),
    "ResumeTimeout": power.global_timeout,
    "SuspendExcNodes": power.excluded_nodes,
    "TreeWidth": nodes.tree_width,
    "SlurmctldParameters": nodes.configless,
    "PrologSlurmctld": HARMLESS,  # It keeps the gate out, and `conf` says so when it gets to the gate.
    # These are harmless with some values or configs.
    "SuspendTime": power.suspend_time,
    "SuspendExcParts": power.shared_partitions,
    "RebootProgram": power.reboot_program,
    "NodeName=localhost": nodes.localhost,
    "MaxNodeCount": nodes.node_count,
    "AuthType": nodes.auth_key,
    "JobRequeue": jobs.requeue,
    "OverTimeLimit": over_time.under_budget,
    "AccountingStorageEnforce": jobs.accounts,
    "AccountingStorageType": overflow.accounting,
    "JobSubmitPlugins": overflow.submit_plugins,
    "DisableRootJobs": jobs.root_jobs,
    **_each("TopologyPlugin TopologyParam", topology.fits_cloud_nodes),
    # These keep cloud jobs from running, or instances from ending.
    "SlurmctldParameters=cloud_dns": nodes.cloud_dns,
    "SuspendExcStates=cloud": _refuse("keeps every instance running for ever"),
    "FrontendName": _refuse(
        "runs all jobs on a front end, and none on a cloud node", "Use a slurmd on each node."
    ),
    # These work, but the admin should know.
    "SlurmctldParameters=idle_on_node_suspend": _warn(
        "wipes an admin's drain or down whenever a node powers down"
    ),
    "SlurmctldParameters=disable_triggers": _warn(
        "makes cloud nodes read every node of the cluster, for each step"
    ),
    "SlurmctldParameters=max_powered_nodes": _warn(
        "counts cloud nodes too", "Raise it by the number of cloud nodes."
    ),
    **_each(
        "RoutePlugin=route/topology TopologyParam=routetree",
        _warn("relays messages through other nodes, whatever TreeWidth says"),
    ),
    "CommunicationParameters=noinaddrany": _warn(
        "binds slurmd to the address of its host name, which may be wrong"
    ),
    "ReconfigFlags=keeppowersavesettings": Notice(
        "note", "makes `scontrol reconfigure` ignore a change of `static_nodes`", "Restart slurmctld instead."
    ),
    "NodeFeaturesPlugins": _warn(
        "has ResumeProgram reboot nodes to change features", "Give cloud nodes no such features."
    ),
    **_each(
        "TLSType=tls/s2n TLSType=s2n",
        _warn(
            "needs certificates on each cloud node",
            "Put them on the image, or fetch them in `node.boot_scripts`.",
        ),
    ),
    **_each("Prolog Epilog TaskProlog TaskEpilog HealthCheckProgram UnkillableStepProgram", _ON_THE_IMAGE),
    **_each(
        "JobContainerType=job_container/tmpfs NamespaceType=namespace/tmpfs NamespaceType=namespace/linux",
        Notice(
            "note", "needs its base path on cloud nodes too", "Create it on the image, or use `node.scratch`."
        ),
    ),
    **_each(
        """SwitchType=switch/hpe_slingshot SwitchType=switch/cray_aries SwitchType=switch/nvidia_imex
        AcctGatherEnergyType=acct_gather_energy/ipmi AcctGatherEnergyType=acct_gather_energy/rapl
        AcctGatherEnergyType=acct_gather_energy/xcc AcctGatherEnergyType=acct_gather_energy/pm_counters
        AcctGatherInterconnectType=acct_gather_interconnect/ofed""",
        _NEEDS_HARDWARE,
    ),
    **_each(
        """
        AccountingStorageBackupHost AccountingStorageExternalHost
        AccountingStorageHost AccountingStorageLoc AccountingStorageParameters AccountingStoragePass
        AccountingStoragePort AccountingStorageTRES AccountingStorageUser
        AccountingStoreFlags AccountingStoreJobComment AcctGatherEnergyType AcctGatherFilesystemType
        AcctGatherInfinibandType AcctGatherInterconnectType AcctGatherNodeFreq AcctGatherProfileType
        AllowSpecResourcesUsage AuthAltParameters AuthAltTypes AuthInfo BackupAddr BackupController
        BatchStartTimeout BcastExclude BcastParameters BurstBufferParameters BurstBufferType CertgenParameters
        CertgenType CertmgrParameters CertmgrType CliFilterParameters CliFilterPlugins ClusterName
        CommunicationParameters CompleteWait ControlAddr ControlMachine CoreSpecPlugin CpuFreqDef
        CpuFreqGovernors CredType CryptoType DataParserParameters DebugFlags DependencyParameters DownNodes
        EioTimeout EnforcePartLimits EpilogMsgTime EpilogSlurmctld EpilogTimeout ExtSensorsFreq ExtSensorsType
        FairShareDampeningFactor FastSchedule FederationParameters FirstJobId GetEnvTimeout GpuFreqDef
        GroupUpdateForce GroupUpdateTime HashPlugin HealthCheckInterval HealthCheckNodeState
        HealthCheckTimeout HttpParserType InactiveLimit InteractiveStepOptions JobAcctGatherFrequency
        JobAcctGatherParams JobAcctGatherType JobCompHost JobCompLoc JobCompParams JobCompPass
        JobCompPassScript JobCompPort JobCompType JobCompUser JobContainerType JobCredentialPrivateKey
        JobCredentialPublicCertificate JobFileAppend KeepAliveTime KillOnBadExit KillWait
        LaunchParameters LaunchType LicenseParameters Licenses LogTimeFormat MailDomain MailProg MaxArraySize
        MaxBatchRequeue MaxDBDMsgs MaxJobCount MaxJobId MaxMemPerCPU MaxMemPerNode MaxStepCount
        MaxTasksPerNode MCSParameters MCSPlugin MessageTimeout MetricsAuthUsers MetricsParameters MetricsType
        MinJobAge MpiDefault MpiParams NamespaceType NodeSet PluginDir PlugStackConfig
        PowerAction PowerParameters PowerPlugin PreemptExemptTime PreemptMode PreemptParameters PreemptType
        PrEpParameters PrEpPlugins PriorityCalcPeriod PriorityDecayHalfLife PriorityFavorSmall PriorityFlags
        PriorityMaxAge PriorityParameters PrioritySiteFactorParameters PrioritySiteFactorPlugin PriorityType
        PriorityUsageResetPeriod PriorityWeightAge PriorityWeightAssoc PriorityWeightFairshare
        PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS PriorityWeightTRES ProctrackType
        PrologEpilogTimeout PrologFlags PrologTimeout PropagatePrioProcess PropagateResourceLimits
        PropagateResourceLimitsExcept ReconfigFlags RequeueExit RequeueExitHold ResvEpilog ResvOverRun
        ResvProlog ReturnToService RoutePlugin SallocDefaultCommand SbcastParameters SchedulerAuth
        SchedulerParameters SchedulerTimeSlice SchedulerType ScronParameters SelectType SelectTypeParameters
        SlurmctldAddr SlurmctldDebug SlurmctldHost SlurmctldHttpAuthParameters SlurmctldLogFile
        SlurmctldPidFile SlurmctldPlugstack SlurmctldPort SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg
        SlurmctldSyslogDebug SlurmctldTimeout SlurmdDebug SlurmdHttpAuthParameters SlurmdLogFile
        SlurmdParameters SlurmdPidFile SlurmdPort SlurmdSpoolDir SlurmdSyslogDebug SlurmdTimeout SlurmdUser
        SlurmSchedLogFile SlurmSchedLogLevel SlurmUser SrunEpilog SrunPortRange SrunProlog StateSaveLocation
        SuspendExcStates SuspendTimeout SwitchParameters SwitchType TaskPlugin TaskPluginParam TCPTimeout
        TLSParameters TLSType TmpFS TrackWCKey UnkillableStepTimeout UrlParserType UsePAM VSizeFactor WaitTime
        X11Parameters
        """,
        HARMLESS,
    ),
}

# What a `NodeName=DEFAULT` line above ours gives cloud nodes.
NODE_DEFAULTS: Table = {
    # Our lines always set these, or Slurm allows them on no DEFAULT line.
    **_each(
        """NodeName State CPUs Procs Boards Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore RealMemory
        Feature Features NodeAddr NodeHostname BcastAddr""",
        HARMLESS,
    ),
    "Weight": defaults.weights,
    **dict.fromkeys([*defaults.NODE_RESETS, "SuspendTime"], defaults.overrides),
    # No value on our lines takes these back.
    **_each(
        "CpuSpecList GresConf Topology", _warn("on a DEFAULT line may not fit cloud nodes", _MOVE_INCLUDE)
    ),
    **_each(
        "CpuBind Parameters Port Reason TRESWeights",
        Notice("note", "on a DEFAULT line also applies to cloud nodes", f"If it should not: {_MOVE_INCLUDE}"),
    ),
}

# What a `PartitionName=DEFAULT` line above ours gives the queues. They keep its limits and access rules.
PARTITION_DEFAULTS: Table = {
    **_each("PartitionName SuspendTime ResumeTimeout SuspendTimeout", HARMLESS),
    "Nodes": partitions.all_nodes,
    # Slurm ignores these on a DEFAULT line.
    **_each("DisableRootJobs ExclusiveTopo ExclusiveUser PowerDownOnIdle SelectTypeParameters", HARMLESS),
    **_each("Default State", defaults.overrides),
    # `defaults` overrides the first five only where no job could run with them.
    **_each(
        """MinNodes DefMemPerNode DefMemPerCPU DefMemPerGPU DefCpuPerGPU AllocNodes AllowAccounts
        AllowGroups AllowQos Alternate CpuBind DefaultTime DenyAccounts DenyQos Exclusive GraceTime Hidden
        LLN MaxCPUsPerNode MaxCPUsPerSocket MaxMemPerCPU MaxMemPerNode MaxNodes MaxTime OverSubscribe
        OverTimeLimit PreemptMode Priority PriorityJobFactor PriorityTier QOS ReqResv RootOnly Shared
        Topology TRESBillingWeights""",
        _INHERITED,
    ),
}

GRES_CONF: Table = {
    **_each("File MultipleFiles", gres.devices),
    "AutoDetect": gres.autodetect,
    **_each("NodeName Name Type Count Cores CPUs Flags Link Links", HARMLESS),
}

CGROUP_CONF: Table = {
    "CgroupPlugin": nodes.cgroup_version,
    **_each(
        """AllowedDevicesFile AllowedKmemSpace AllowedRAMSpace AllowedSwapSpace CgroupAutomount
        CgroupMountpoint CgroupReleaseAgentDir CgroupSlice ConstrainCores ConstrainDevices ConstrainKmemSpace
        ConstrainRAMSpace ConstrainSwapSpace EnableControllers EnableExtraControllers IgnoreSystemd
        IgnoreSystemdOnFailure MaxKmemPercent MaxRAMPercent MaxSwapPercent MemorySwappiness MinKmemSpace
        MinRAMSpace SignalChildrenProcesses SystemdTimeout TaskAffinity CgroupJobIdPaths""",
        HARMLESS,
    ),
}


def site_findings(cluster: Cluster) -> Iterator[Finding]:
    """What `conf` and `check` both say about the site's files."""
    site = cluster.site
    # A rule runs even if its setting is absent, because that can matter too.
    entries = [*SLURM_CONF.values(), *NODE_DEFAULTS.values(), *PARTITION_DEFAULTS.values()]
    for rule in dict.fromkeys([*entries, *GRES_CONF.values(), *CGROUP_CONF.values()]):
        if callable(rule):
            yield from rule(cluster)
    yield from mixing.mixed_partitions(cluster)
    yield from overflow.partitions(cluster)
    yield from overflow.queues(cluster)
    yield from references.dropped_nodes(cluster)
    yield from references.undefined_nodes(cluster)
    yield from references.dropped_switches(cluster)
    yield from _notices(SLURM_CONF, site.settings)
    yield from _notices(NODE_DEFAULTS, site.node_defaults)
    yield from _notices(PARTITION_DEFAULTS, _inherited_by_queues(cluster))
    for table, lines in ((GRES_CONF, gres.lines(cluster)), (CGROUP_CONF, cluster.lines_of("cgroup.conf"))):
        for line in lines:
            yield from _notices(table, {key: Setting(value, line.place) for key, value in line.pairs.items()})
    for key in (*cluster.wanted, "PrologSlurmctld", "SlurmctldParameters"):
        # From 24.05, Slurm runs every PrologSlurmctld.
        adds_up = key == "PrologSlurmctld" and not cluster.is_before(24, 5)
        if (lost := site.overridden.get(key.lower())) and not adds_up and lost.value != site.value(key):
            problem = f"Slurm ignores this line, because {site.settings[key.lower()].place} sets {key} again."
            yield warning(
                lost.place, problem, "Run `slurm-burst conf --install`. If both lines remain, keep one."
            )


def queue_settings(cluster: Cluster, queue: str) -> dict[str, str]:
    """The settings of a queue's line that depend on the site."""
    return defaults.partition_settings(cluster, queue) | switches.partition_settings(cluster, queue)


def _inherited_by_queues(cluster: Cluster) -> Record:
    """The partition defaults that at least one queue takes as they are."""
    inherited: Record = {}
    for queue, given in cluster.config.queues.items():
        own = {key.lower() for key in (*given.partition, *queue_settings(cluster, queue))}
        inherited |= {
            key: setting for key, setting in cluster.site.partition_defaults.items() if key not in own
        }
    return inherited


def _notices(table: Table, settings: Mapping[str, Setting]) -> Iterator[Finding]:
    spelling = {name.lower(): name for name in table}
    known = {name.partition("=")[0] for name in spelling}
    for key, setting in settings.items():
        if key not in known:
            problem = f"slurm-burst does not know the setting {key}, or what it means for cloud nodes."
            yield note(setting.place, problem, "See that `slurm-burst test-node` passes.")
        for name in (key, *(f"{key}={word.partition('=')[0]}" for word in setting.words)):
            if name in spelling and isinstance(entry := table[spelling[name]], Notice):
                shown = spelling[name] if "=" in name else f"{spelling[name]}={setting.value}"
                yield at(entry.level, setting.place, f"{shown} {entry.effect}.", entry.fix)

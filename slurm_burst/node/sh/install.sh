#!/bin/sh
## Makes this instance a Slurm node. Written by `slurm-burst node-script`; returns at once.
# For tests and local instances:
#   SLURM_BURST_ROOT          prefix of every path: var/lib/slurm-burst-node, dev/console, run, etc, sys
#   SLURM_BURST_METADATA_URL  replaces http://169.254.169.254
#   SLURM_BURST_SECRETS_URL   replaces the secret store's endpoint
#   SLURM_BURST_INSTANCE_ID   no metadata server, no new host name, no poweroff
#   SLURM_BURST_PATIENCE      seconds before a controller or slurmd that keeps failing is reported (60)
# Slurm must show the id on a node that is not powered down.
# run/slurm-burst-node holds agent.pid and slurmd.pid. SIGTERM to the agent stops both.
(
set -e
root=${SLURM_BURST_ROOT-}
dir=$root/var/lib/slurm-burst-node
mkdir -p "$dir"
# A here-document, because $0 is not this script once an admin has pasted it into another.
cat >"$dir/agent.new" <<'@END@'
@AGENT@
@END@
chmod 755 "$dir/agent.new"
mv "$dir/agent.new" "$dir/agent"
if [ -d "$root/run/systemd/system" ]; then
    # A unit outlives cloud-init and the startup-script runner, and returns after a reboot.
    # It stops before munge, the mounts and the job steps do. The limits are those of Slurm's own unit.
    cat >"$root/etc/systemd/system/slurm-burst-node.service" <<UNIT
[Unit]
Wants=network-online.target
After=network-online.target remote-fs.target munge.service slurmstepd.scope
[Service]
ExecStart=/bin/sh $dir/agent
KillMode=process
TimeoutStopSec=120
Delegate=yes
TasksMax=infinity
LimitNOFILE=131072
LimitMEMLOCK=infinity
LimitSTACK=infinity
[Install]
WantedBy=multi-user.target
UNIT
    systemctl enable slurm-burst-node
    systemctl start --no-block slurm-burst-node
else
    boot=$root/var/lib/cloud/scripts/per-boot
    if [ -d "$boot" ]; then
        printf '#!/bin/sh\nsetsid sh %s </dev/null >/dev/null 2>&1 &\n' /var/lib/slurm-burst-node/agent >"$boot/slurm-burst"
        chmod 755 "$boot/slurm-burst"
    fi
    # Slurm's children inherit blocked signals. Only coreutils 8.31 and later can unblock them.
    unblock=--default-signal
    env $unblock true 2>/dev/null || unblock=
    env $unblock setsid sh "$dir/agent" </dev/null >>"$dir/agent.log" 2>&1 &
fi
)

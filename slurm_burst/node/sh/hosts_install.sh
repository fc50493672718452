#!/bin/sh
## Makes the names of slurm-burst's cloud nodes resolve on this host. Written by `slurm-burst hosts-script`.
## To undo it: systemctl disable --now slurm-burst-hosts
(
set -e
mkdir -p /usr/lib/slurm-burst-hosts
cat >/usr/lib/slurm-burst-hosts/agent <<'@END@'
@AGENT@
@END@
# The service finds Slurm as the admin's shell does.
scontrol=$(command -v scontrol) || { echo 'Put scontrol on the PATH, and run this again.' >&2; exit 1; }
cat >/etc/systemd/system/slurm-burst-hosts.service <<UNIT
[Unit]
Description=Cloud nodes' names in /etc/hosts (slurm-burst)
After=network-online.target remote-fs.target
[Service]
Environment="PATH=${scontrol%/*}:/usr/bin:/bin" ${SLURM_CONF:+"\"SLURM_CONF=$SLURM_CONF\""}
ExecStart=/bin/sh /usr/lib/slurm-burst-hosts/agent
ExecStopPost=/bin/sh /usr/lib/slurm-burst-hosts/agent clear
RuntimeDirectory=slurm-burst-hosts
Restart=always
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable slurm-burst-hosts
systemctl restart slurm-burst-hosts
) </dev/null

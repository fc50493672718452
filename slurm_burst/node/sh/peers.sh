# Makes the other nodes' names resolve. /etc/hosts is brought up to date before each job step and ssh session.

# slurmd runs this wrapper as root in the place of slurmstepd, so it needs no Prolog in slurm.conf.
# slurmd talks to it over standard input and output, and gives it arguments only for other work than a step.
wrap_slurmstepd() {
    update="$(command -v timeout) -s KILL 5 /bin/sh $0 update-hosts"
    slurmd=$(readlink -f "$(command -v slurmd)")
    stepd=$(PATH=${slurmd%/*}:$PATH; command -v slurmstepd) || { echo 'cannot find slurmstepd'; return 1; }
    mkdir -p /usr/lib/slurm-burst-node
    printf '#!/bin/sh\n[ $# = 0 ] && %s </dev/null >/dev/null 2>&1\nexec "%s" "$@"\n' \
        "$update" "$stepd" >/usr/lib/slurm-burst-node/slurmstepd
    chmod 755 /usr/lib/slurm-burst-node/slurmstepd
    # Launchers such as pdsh reach a job's other nodes without a step. This runs as root, so it must come
    # before the session's modules, which may read the user's own environment.
    [ ! -e /etc/pam.d/sshd ] || grep -q slurm-burst-node /etc/pam.d/sshd ||
        sed -i --follow-symlinks "1i account [default=ignore] pam_exec.so quiet $update" /etc/pam.d/sshd
}

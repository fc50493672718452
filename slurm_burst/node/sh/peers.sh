# Makes the other nodes' names resolve. /etc/hosts is brought up to date before each job step and ssh session.

# slurmd runs this wrapper as root in the place of slurmstepd, so it needs no Prolog in slurm.conf.
# slurmd talks to it over standard input and output, and gives it arguments only for other work than a step.
wrap_slurmstepd() {
    update="$(command -v timeout) -s KILL 5 /bin/sh $0 update-hosts"
    slurmd=$(readlink -f "$(command -v slurmd)")
    stepd=$(PATH=${slurmd%/*}:$PATH; command -v slurmstepd) || { echo 'cannot find slurmstepd'; return 1; }
    # From 24.11, slurmstepd starts a TaskProlog and other programs through the path that slurmd has for it,
    # in a way that works only for a binary. So that path is a link whose end depends on who follows it:
    # it goes eight directories up from that process's working directory, and then down to $lib/step.
    #   slurmd works in /, or with -s in its log's directory. It climbs to /, and finds the wrapper.
    #   slurmstepd is started in $deep. It climbs to $lib, and finds $lib$lib/step, which is its own binary.
    lib=/usr/lib/slurm-burst-node
    deep=$lib/1/2/3/4/5/6/7/8
    mkdir -p $deep $lib$lib
    ln -sf /proc/self/cwd/../../../../../../../..$lib/step $lib/slurmstepd
    ln -sf "$stepd" $lib$lib/step
    printf '#!/bin/sh\n[ $# = 0 ] && %s </dev/null >/dev/null 2>&1\ncd %s\nexec "%s" "$@"\n' \
        "$update" $deep "$stepd" >$lib/step
    chmod 755 $lib/step
    # Launchers such as pdsh reach a job's other nodes without a step. This runs as root, so it must come
    # before the session's modules, which may read the user's own environment.
    [ ! -e /etc/pam.d/sshd ] || grep -q slurm-burst-node /etc/pam.d/sshd ||
        sed -i --follow-symlinks "1i account [default=ignore] pam_exec.so quiet $update" /etc/pam.d/sshd
}

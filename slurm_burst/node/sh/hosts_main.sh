# Keeps the cloud nodes' names in /etc/hosts on a host of the site's.
run_dir=/run/slurm-burst-hosts

if [ "$1" = clear ]; then
    update_hosts </dev/null
    exit
fi
while :; do
    # While slurmctld is away the last addresses stay. The site's own nodes, which have no instance, resolve already.
    read_addresses >$run_dir/addresses 2>/dev/null && awk '$3' $run_dir/addresses | update_hosts
    # Without the daemon's list, each turn reads every node.
    case $triggers in *slurm-burst-addresses*) sleep 2 ;; *) sleep 15 ;; esac
done

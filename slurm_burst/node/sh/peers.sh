# Before 23.11, a restart of slurmctld makes it forget a running job's node addresses. Every later srun must then
# resolve the nodes' names, so those of this node's jobs are kept in /etc/hosts.

# note_hosts FILE NODES
note_hosts() {
    sinfo -ahN -n "$2" -O 'NodeAddr:0 ,NodeList:0 ,StateComplete:0' >.new && mv .new "$1" && write_hosts
}

# In one step, since a job may be reading it. The last job to name a node knows best, but other lines stay.
write_hosts() {
    awk '/#slurm-burst-peer/ { next }
        FILENAME ~ /hosts$/ { for (i = 2; i <= NF && $i !~ /^#/; i++) has[$i]; next }
        $3 ~ /cloud/ && $1 ~ /^[0-9.]+$|:/ && !($2 in has) { at[$2] = $1 }
        END { for (n in at) print at[n], n, "#slurm-burst-peer" }' "$root/etc/hosts" ./* >.new
    sed -i -e "\$r .new" -e '/#slurm-burst-peer/d' "$root/etc/hosts"
}

# Slurm is asked once about each job. A job that has had no step here for a minute or two is dropped.
watch_peers() {
    mkdir -p "$run/peers" && cd "$run/peers" || return
    ticks=0
    until find_spool && note_hosts self "$name"; do nap $((ticks += 1)); done
    read -r spool <"$run/spool"
    while :; do
        for socket in "$spool/$name"_*.*; do
            job=${socket##*_}
            job=${job%%.*}
            { [ -S "$socket" ] && : >".$job" && [ ! -e "$job" ] && nodes=$(squeue -ahj "$job" -o %N,); } || continue
            if [ "$nodes" = "$name," ]; then : >"$job"; else note_hosts "$job" "$(echo "$nodes" | tr -d '\n')"; fi
        done
        if [ $((ticks += 1)) -ge 60 ]; then
            ticks=0
            for job in [0-9]*; do rm ".$job" || { rm "$job" && write_hosts; }; done
        fi
        sleep 1
    done
} 2>/dev/null

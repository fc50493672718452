# From an instance id to a registered slurmd.
telling='munge|credential|authenticat|protocol.version|incompatible|clock|fatal'

# report_late SINCE STEP LOG: once, and the caller keeps trying.
report_late() {
    [ "$reported" ] || [ $(($(now) - $1)) -lt "$patience" ] && return
    reported=1
    # All that slurmctld tells a client that it refuses.
    sed 's/Zero Bytes.*/& (check the munge key, the clock and the Slurm version)/' "$3" >"$run/words"
    failed "$2" "$run/words" "$telling"
}

# Sets `found` to the node that has this instance, and `count` to how many nodes were read.
# In the long form, free text starts its own line after NodeHostName and State, and before InstanceId.
# 22.05 leaves the id on a powered-down node, which a slurmd would bring back to life.
look_up() {
    scontrol -a show nodes 2>"$run/error" | awk -v id="$id" -v RS= '
        /^NodeName=/ { record = $0; count++ }
        index($0, id) {
            split(record, words)
            node = substr(words[1], 10)
            for (i = 1; words[i] !~ /^State=|^$/; i++) if (words[i] == "NodeHostName=" id) named[node] = 2
            if (!(node in named) && index("\n" $0 " ", "\n   InstanceId=" id " ")) named[node] = 1
            if (words[i] ~ /POWER(ED|ING)_DOWN/) delete named[node]
        }
        END {
            for (node in named) { n[named[node]]++; by[named[node]] = node }
            best = n[2] ? 2 : 1
            print count + 0, (n[best] == 1 ? by[best] : "")
        }' >"$run/found"
    read -r count found <"$run/found"
    [ "$count" != 0 ]
}

# Sets `state`, `place` and `reason`. Unlike scontrol, sinfo asks slurmctld for just the one node.
read_node() {
    sinfo -ahN -n "$name" -O 'StateComplete:0|,NodeHost:0 ,NodeAddr:0|,Reason:0' >"$run/node.$1" 2>/dev/null &&
        IFS='|' read -r state place reason <"$run/node.$1"
}

# Whether the node as last read has this instance. A registration may replace the id in NodeHostName,
# so what Slurm showed right after it counts too.
is_named() {
    case $state in *powered_down* | *powering_down*) return 1 ;; esac
    [ "${place% *}" = "$id" ] || [ "$id $name $place" = "$(cat "$dir/registered")" ]
} 2>/dev/null

still_named() {
    [ "$name" ] && read_node named && is_named
}

wait_for_name() {
    # After a reboot. An image made from a node holds another instance's file.
    [ -f "$dir/registered" ] && read -r was name _ <"$dir/registered" && [ "$was" = "$id" ] && still_named && return
    name=
    delay=0
    read_at=$(now)
    reported=
    while :; do
        if look_up; then
            read_at=$(now)
        else
            report_late "$read_at" 'ask Slurm' "$run/error"
        fi
        name=$found
        [ "$name" ] && return
        overdue && end_instance
        # A read costs slurmctld more in a bigger cluster, so the first pause grows with it.
        delay=$(awk -v d="$delay" -v n="$count" 'BEGIN { d = d ? d * 1.5 : .3 + n / 2500; print (d > 30 ? 30 : d) }')
        nap "$delay"
    done
}

old_slurm() {
    slurmd -V | awk '{ exit $NF + 0 >= 23.11 }'
}

# Stays until slurmd ends.
run_slurmd() {
    # From 23.11, a registration can erase InstanceId and InstanceType unless it brings them along.
    if ! old_slurm; then
        case $cloud in
            aws) type=$(aws_metadata instance-type) ;;
            gcp) type=$(gcp_metadata machine-type) ;;
            *) type=local ;;
        esac
        set -- --instance-id "$id" --instance-type "${type##*/}" "$@"
    fi
    # Slurm ignores a host that booted before it asked for the node, as only a stand-in's does: -b fakes a boot.
    # Not elsewhere, since its rounding can later pass for a reboot, which kills the node's jobs.
    if [ "$root${SLURM_BURST_INSTANCE_ID-}${SLURM_BURST_METADATA_URL-}" ] && [ ! -e "$run/slurmd.pid" ]; then
        [ "$cloud" = local ] && sleep 1
        set -- -b "$@"
    fi
    # `&` makes a shell ignore SIGINT and SIGQUIT, and jobs would inherit that.
    unblock=--default-signal
    env $unblock true 2>/dev/null || unblock=
    env $unblock setsid slurmd -D -N "$name" "$@" >"$dir/slurmd.log" 2>&1 &
    echo $! >"$run/slurmd.pid"
    wait $!
    code=$?
    mkdir "$run/ended" 2>/dev/null && failed "slurmd exited with $code" "$dir/slurmd.log" "$telling"
}

await_registration() {
    since=$(now)
    delay=2
    reported=
    while nap $delay && [ ! -d "$run/ended" ]; do
        read_node joined && case $state in
            *invalid_reg*) say "FAILED: register: $reason"; return ;;
            *powering_up* | *not_responding*) ;;
            *powered_down* | *powering_down*) return ;;
            *) echo "$id $name $place" >"$dir/registered"; return ;;
        esac
        report_late "$since" register "$dir/slurmd.log"
        [ $(($(now) - since)) -gt $((patience * 3)) ] && return
        delay=$((delay < 8 ? delay * 2 : 16))
    done
}

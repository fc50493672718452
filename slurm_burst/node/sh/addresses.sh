# The address list, which the daemon keeps in Slurm: see daemon/address_list.py.
# This part also runs on the controller and on login hosts. It needs `run_dir`.

# Reads slurmctld's settings, once.
read_settings() {
    [ -s $run_dir/settings ] && return
    settings=$(scontrol show config) && echo "$settings" >$run_dir/settings
}

setting() {
    sed -n "s/^$1 *= //p" $run_dir/settings
}

# Prints NODE ADDRESS INSTANCE for each cloud node that is switched on. A later line for a node wins.
read_addresses() {
    read_settings || return
    # Only SlurmUser's triggers count, since a site may let users set their own.
    triggers=$(strigger --get --noheader --user="$(setting SlurmUser | sed 's/(.*//')" 2>/dev/null)
    case $triggers in
        *slurm-burst-addresses*)
            echo "$triggers" | sed -n 's/.* slurm-burst-addresses//p' | tr ' ,' '\n '
            ;;
        *)
            # Without the list only a read of every node tells, which is costly in a large cluster.
            nodes=$(scontrol -a show nodes) && printf '%s\n\n' "$nodes" | awk -F '[ =]+' '
                /^NodeName=/ { node = $2 }
                /^   NodeAddr=/ { address = $3; instance = $5 }
                /^   State=/ { is_on = /CLOUD/ && !/POWER(ED|ING)_DOWN/ }
                /^   InstanceId=[^( ]/ { instance = $3 }
                /^$/ && is_on { print node, address, instance; is_on = 0 }'
            ;;
    esac
}

# Makes /etc/hosts agree with the address lines on standard input. A name that the site's lines have is
# left out. So is a node's own, unless its peers know it by an IPv6 address: a public IPv4 one is not on the node.
update_hosts() {
    lines=$(awk '
        FILENAME != "-" {
            sub(/\r/, "")
            if (!/#slurm-burst-peer/) for (i = 2; i <= NF && $i !~ /^#/; i++) taken[$i] = /#slurm-burst/ ? "own" : "site"
            next
        }
        $2 ~ /:/ && taken[$1] != "site" || $2 ~ /^[0-9.]+$/ && $2 !~ /^255/ && !taken[$1] { address[$1] = $2 }
        END {
            for (node in address) {
                host = node
                print address[node], node (gsub(/_/, "-", host) ? " " host : ""), "#slurm-burst-peer"
            }
        }' /etc/hosts -)
    [ "$lines" = "$(grep '#slurm-burst-peer' /etc/hosts)" ] || echo "$lines" | replace_hosts '#slurm-burst-peer'
}

# Replaces the lines that have the mark $1, in one step, since a job may be reading the file.
# They go near the top because a reverse look-up takes the first line with the address.
replace_hosts() {
    [ -s /etc/hosts ] || echo >/etc/hosts
    grep . | sed -i --follow-symlinks -e '1r /dev/stdin' -e "/$1/d" /etc/hosts
}

# What the node script needs to know of Compute Engine.
cloud=gcp
user_data_unit='google-startup-scripts.service'
local_disks='/dev/disk/by-id/google-local-*'
# Google's own clients read the same variable.
metadata_url=http://${GCE_METADATA_HOST:-169.254.169.254}
metadata_ipv6=fd20:ce::254

metadata() {
    curl -fgsS -m 10 --noproxy '*' -H 'Metadata-Flavor: Google' "$metadata_url/computeMetadata/v1/instance/$1"
}

read_instance_id() { metadata name; }
read_instance_type() { metadata machine-type | sed 's|.*/||'; }
read_capacity() { metadata scheduling/preemptible | sed 's/TRUE/spot/; s/FALSE/on-demand/'; }
read_address() { metadata network-interfaces/0/ip; }

# has_spot_notice [wait]: with `wait`, the server answers the moment the value changes, or after 5 s.
has_spot_notice() {
    [ "$(metadata "preempted${1:+?wait_for_change=true&timeout_sec=5}" 2>/dev/null)" = TRUE ]
}

# Google's guest environment runs this program on DHCP and link events, and it renames the host to
# $new_host_name. The added line has no effect on a later boot of an image that is made from this node.
keep_hostname() {
    program=$(command -v google_set_hostname) || return 0
    grep -q slurm-burst-node "$program" ||
        sed -i --follow-symlinks "1a [ ! -d $run_dir ] || new_host_name=" "$program"
}

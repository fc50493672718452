# A node's name may hold an underscore, and a host's may not.
set_hostname() {
    host=$(echo "$name" | tr _ -)
    # No name server knows it, and MPI libraries look up their own host. An image may hold old lines.
    address=$(read_address) && echo "$address $host #slurm-burst" | replace_hosts '#slurm-burst'
    keep_hostname
    # A static name is one that the next DHCP lease leaves alone.
    has_systemd && hostnamectl set-hostname "$host"
    hostname "$host"
}

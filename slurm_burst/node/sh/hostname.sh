# A node's name may hold an underscore, and a host's may not.
set_hostname() {
    [ $cloud = local ] && return
    host=$(echo "$name" | tr _ -)
    # No name server knows it, and MPI libraries look up their own host. An image may hold an old line.
    case $cloud in
        aws) address=$(aws_metadata local-ipv4) ;;
        gcp) address=$(gcp_metadata network-interfaces/0/ip) ;;
    esac && {
        sed -i '/#slurm-burst/d' "$root/etc/hosts"
        echo "$address $host #slurm-burst" >>"$root/etc/hosts"
    }
    # A static name is one that the next DHCP lease leaves alone.
    has_systemd && hostnamectl set-hostname "$host"
    hostname "$host"
}

# A node's name may hold an underscore, and a host's may not.
set_hostname() {
    [ $cloud = local ] && return
    host=$(echo "$name" | tr _ -)
    # A static name is one that the next DHCP lease leaves alone.
    has_systemd && hostnamectl set-hostname "$host"
    hostname "$host"
}

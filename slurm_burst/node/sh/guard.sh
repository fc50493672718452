# The metadata server hands the instance's credentials, and so the munge key, to anyone who asks.
# On Compute Engine the same address is the name server.
guard_metadata() {
    [ $cloud = local ] && return
    command -v iptables || { echo 'install iptables, or set node.guard_metadata: false'; return 1; }
    iptables -w -I OUTPUT -d 169.254.169.254 -p tcp ! --dport 53 -m owner ! --uid-owner 0 -j REJECT
}

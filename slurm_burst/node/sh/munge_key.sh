# install_munge_key SECRET ENDPOINT
install_munge_key() {
    fetch_key /etc/munge/munge.key "$@" && chown munge: /etc/munge/munge.key || return
    if has_systemd; then systemctl restart munge; else service munge restart; fi
}

# attach TYPE OPTIONS SOURCE PATH
attach() {
    mkdir -p "$4" && { mountpoint -q "$4" || with_time_limit mount -t "$1" -o "$2" "$3" "$4"; }
}

# attach TYPE OPTIONS SOURCE PATH
attach() {
    mkdir -p "$root$4" && { mountpoint -q "$root$4" || limited mount -t "$1" -o "$2" "$3" "$root$4"; }
}

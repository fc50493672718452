# Only the disks that the cloud names as local, and only blank ones. Without any, it is a plain directory.
scratch() {
    target=$root$1
    mkdir -p "$target" || return
    mountpoint -q "$target" && return
    set --
    for link in "$root"/dev/disk/by-id/*EC2_NVMe_Instance_Storage* "$root"/dev/disk/by-id/google-local-*; do
        case $link in *-part[0-9]* | *\*) continue ;; esac
        disk=$(readlink -f "$link")
        case " $* " in *" $disk "*) ;; *) set -- "$@" "$disk" ;; esac
    done
    if [ $# -gt 0 ]; then
        # The disks keep their data over a reboot.
        [ $# -gt 1 ] && mdadm --assemble --scan
        if ! volume=$(blkid -L slurm-scratch); then
            for disk; do
                blkid -p "$disk" && echo "$disk is not blank" && return 1
            done
            volume=$1
            if [ $# -gt 1 ]; then
                volume=$root/dev/md/slurm-scratch
                mdadm --create "$volume" --run --level=0 --raid-devices=$# "$@" || return
            fi
            mkfs.ext4 -q -m 0 -E nodiscard -L slurm-scratch "$volume" || return
        fi
        mount -o noatime "$volume" "$target" || return
    fi
    chmod 1777 "$target"
}

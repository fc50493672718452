# Mounts the disks that the cloud names as local at $1. Without any, it is a plain directory.
mount_scratch() {
    target=$1
    mkdir -p "$target" || return
    mountpoint -q "$target" && return
    set --
    for link in $local_disks; do
        case $link in *-part[0-9]* | *\*) continue ;; esac
        disk=$(readlink -f "$link")
        # Some images mount these disks themselves, as Deep Learning AMIs do through LVM.
        if place=$(lsblk -no MOUNTPOINT "$disk" | grep -m 1 '^/'); then
            mounted_at=$place
        else
            case " $* " in *" $disk "*) ;; *) set -- "$@" "$disk" ;; esac
        fi
    done
    if [ $# -gt 0 ]; then
        # The disks keep their data over a reboot.
        [ $# -gt 1 ] && mdadm --assemble --scan
        volume=$(blkid -L slurm-scratch) || format_scratch "$@" || return
        mount -o noatime "$volume" "$target" || return
    elif [ "$mounted_at" ]; then
        mkdir -p "$mounted_at/scratch" && mount --bind "$mounted_at/scratch" "$target" || return
    fi
    chmod 1777 "$target"
}

# Sets `volume` to a new file system on these disks, if all are blank.
format_scratch() {
    for disk; do
        blkid -p "$disk" && echo "$disk is not blank" && return 1
    done
    volume=$1
    if [ $# -gt 1 ]; then
        volume=/dev/md/slurm-scratch
        mdadm --create $volume --run --level=0 --raid-devices=$# "$@" || return
    fi
    mkfs.ext4 -q -m 0 -E nodiscard -L slurm-scratch "$volume"
}

# What every other part uses. Functions share one namespace: POSIX has no local variables.
root=${SLURM_BURST_ROOT-}
dir=$root/var/lib/slurm-burst-node
run=$root/run/slurm-burst-node
patience=${SLURM_BURST_PATIENCE:-60}
id=${SLURM_BURST_INSTANCE_ID-}
cloud=local
name=
sleeper=
supervisor=
spot_watcher=
peer_watcher=
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/opt/slurm/sbin:/opt/slurm/bin

say() {
    printf 'slurm-burst: %s\n' "$*"
    # The line break parts it from a login prompt. Compute Engine's API shows only the serial port.
    printf '\nslurm-burst: %s\n' "$*" 2>/dev/null >>"$root/dev/console"
}

# failed STEP LOG [PATTERN]: the last line that matches, else the last line.
failed() {
    say "FAILED: $1: $({ grep -aiE "${3:-.}" "$2" || grep -a . "$2"; } | tail -n 1 | tr -d '\000-\037' | cut -c 1-300)"
    return 1
}

# step TITLE COMMAND...: in a subshell, and to a file, so that no daemon it leaves holds a pipe open.
step() {
    title=$1
    log=$dir/$(printf %s "$1" | tr -cs A-Za-z0-9 -).log
    shift
    ("$@") </dev/null >"$log" 2>&1 && return
    code=$?
    grep -q . "$log" || echo "exit code $code" >"$log"
    failed "$title" "$log"
}

# Seconds since boot, which a step of the clock does not move.
now() {
    IFS=. read -r seconds _ </proc/uptime && echo "$seconds"
}

# Sleeps for 0.5 to 1.5 times $1 seconds. A trap runs at once only during `wait`.
nap() {
    sleep "$(echo "$id $$ $(now) $1" | cksum | awk -v s="$1" '{ print s * (.5 + $1 % 1000 / 1000) }')" &
    sleeper=$!
    wait $sleeper
}

has_systemd() {
    [ -d "$root/run/systemd/system" ]
}

metadata() {
    path=$1
    shift
    curl -fsS -m 10 --noproxy '*' "$@" "${SLURM_BURST_METADATA_URL:-http://169.254.169.254}/$path"
}

aws_metadata() {
    token=$(metadata latest/api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60') &&
        metadata "latest/meta-data/$1" -H "X-aws-ec2-metadata-token: $token"
}

gcp_metadata() {
    metadata "computeMetadata/v1/instance/$1" -H 'Metadata-Flavor: Google'
}

identify() {
    until [ "$id" ]; do
        if id=$(aws_metadata instance-id); then
            cloud=aws
        elif id=$(gcp_metadata name); then
            cloud=gcp
        elif [ $(($(now) - needed_at)) -ge "$patience" ]; then
            return 1
        else
            nap 1
        fi
    done 2>"$run/error"
}

# The key and the credentials pass through pipes and shell builtins only, never a command line.

# Prints the value of a JSON key that holds a string, without its escapes.
field() {
    printf %s "$reply" | tr -d '\n' | sed -nE "s/.*\"($1)\" *: *\"([^\"]*)\".*/\\2/p" | sed 's/\\[nr]//g; s/\\//g'
}

# Takes curl's secret options on standard input. Only a refusal is ever shown.
call_store() {
    reply=$(curl -sS -m 20 -K - -w '\n%{http_code}' "$@") || return
    case $reply in
        *200) printf %s "$reply" ;;
        *) printf %s "$reply" | tr -s '\n ' ' ' >&2; return 1 ;;
    esac
}

# munge_key FETCH SECRET ENDPOINT. A new instance's role can take a moment to arrive.
munge_key() {
    for pause in 0 1 4; do
        sleep $pause
        key=$("$1" "$2" "${SLURM_BURST_SECRETS_URL:-$3}") && break
        echo
        [ $pause = 4 ] && return 1
    done
    file=$root/etc/munge/munge.key
    umask 077
    true >"$file.new" || return
    if ! printf %s "$key" | base64 -d >"$file.new" || [ "$(wc -c <"$file.new")" -lt 32 ]; then
        rm -f "$file.new"
        echo "$2 does not hold a key of 32 bytes or more, as binary or base64"
        return 1
    fi
    chown munge: "$file.new" || return
    mv "$file.new" "$file" || return
    if has_systemd; then systemctl restart munge; else service munge restart; fi
}

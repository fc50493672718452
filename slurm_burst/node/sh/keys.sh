# Fetches the cluster's key. It and the credentials pass through pipes and builtins only, never a command line.

# Prints the string that the JSON key $1 has in `reply`, without its escapes.
json_field() {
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

# fetch_key FILE SECRET ENDPOINT: a new instance's role can take a moment to arrive.
fetch_key() {
    for delay in 0 1 4; do
        sleep $delay
        key=$(read_secret "$2" "$3") && break
        echo
        [ $delay = 4 ] && return 1
    done
    umask 077
    true >"$1.new" || return
    if ! printf %s "$key" | base64 -d >"$1.new" || [ "$(wc -c <"$1.new")" -lt 32 ]; then
        rm -f "$1.new"
        echo "$2 does not hold a key of 32 bytes or more, as binary or base64"
        return 1
    fi
    mv "$1.new" "$1"
}

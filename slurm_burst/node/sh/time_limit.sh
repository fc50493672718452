with_time_limit() {
    timeout -k 5 "$script_timeout" "$@"
    code=$?
    case $code in 124 | 137) printf '\nno end within %s s\n' "$script_timeout" ;; esac
    return $code
}

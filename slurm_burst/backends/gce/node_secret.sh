# read_secret SECRET ENDPOINT: prints a value from Secret Manager as base64.
read_secret() {
    url=${2:-https://secretmanager.googleapis.com}
    case $1 in */*/*/*/*) version=$1 ;; *) version=$1/versions/latest ;; esac
    if ! reply=$(metadata service-accounts/default/token); then
        echo 'the instance has no service account' >&2
        return 1
    fi
    reply=$(printf 'header "Authorization: Bearer %s"\n' "$(json_field access_token)" |
        call_store "${url%/}/v1/$version:access") && json_field data
}

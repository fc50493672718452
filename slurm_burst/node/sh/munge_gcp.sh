gcp_secret() {
    url=${2:-https://secretmanager.googleapis.com}
    if ! reply=$(gcp_metadata service-accounts/default/token); then
        echo 'the instance has no service account' >&2
        return 1
    fi
    reply=$(printf 'header "Authorization: Bearer %s"\n' "$(field access_token)" | call_store "${url%/}/v1/$1:access") &&
        field data
}

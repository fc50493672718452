# Reads a secret from Secrets Manager. The request is signed here, by Signature Version 4, because curl before
# 7.86 leaves some x-amz headers unsigned, and openssl would show the key on its command line.

sha256() {
    sha256sum | cut -c 1-64
}

# print_bytes HEX MASK: prints the bytes, each XORed with the mask.
print_bytes() {
    for pair in $(echo "$1" | sed 's/../& /g'); do
        byte=$((0x$pair ^ $2))
        printf %b "\\0$((byte / 64))$((byte / 8 % 8))$((byte % 8))"
    done
}

# hmac HEX_KEY TEXT: prints the HMAC-SHA256 in hex. An access key is shorter than the hash's block.
hmac() {
    block=$(printf %-128s "$1" | tr ' ' 0)
    inner=$({ print_bytes "$block" 54; printf %s "$2"; } | sha256)
    { print_bytes "$block" 92; print_bytes "$inner" 0; } | sha256
}

# read_secret SECRET ENDPOINT: prints its value as base64.
read_secret() {
    case $1 in
        arn:*) region=$(echo "$1" | cut -d : -f 4) ;;
        *) region=$(metadata placement/region) || return ;;
    esac
    url=https://secretsmanager.$region.amazonaws.com
    case $region in cn-*) url=$url.cn ;; esac
    url=${2:-$url}
    url=${url%/}/
    roles=iam/security-credentials/
    if ! role=$(metadata $roles) || ! reply=$(metadata "$roles$role"); then
        echo 'the instance has no IAM role' >&2
        return 1
    fi
    body="{\"SecretId\":\"$1\"}"
    time=$(date -u +%Y%m%dT%H%M%SZ)
    scope=${time%T*}/$region/secretsmanager/aws4_request
    headers="content-type:application/x-amz-json-1.1
host:$(echo "$url" | cut -d / -f 3)
x-amz-date:$time
x-amz-security-token:$(json_field Token)
x-amz-target:secretsmanager.GetSecretValue"
    signed=$(echo "$headers" | cut -d : -f 1 | paste -sd ';')
    request=$(printf 'POST\n/%s\n\n%s\n\n%s\n%s' "${url#*//*/}" "$headers" "$signed" "$(printf %s "$body" | sha256)" | sha256)
    # Each HMAC is the key of the next, and the last is the signature.
    key=$(printf AWS4%s "$(json_field SecretAccessKey)" | od -An -v -tx1 | tr -d ' \n')
    for text in $(echo "$scope" | tr / ' ') "$(printf 'AWS4-HMAC-SHA256\n%s\n%s\n%s' "$time" "$scope" "$request")"; do
        key=$(hmac "$key" "$text")
    done
    reply=$(printf '%s\nauthorization:AWS4-HMAC-SHA256 Credential=%s, SignedHeaders=%s, Signature=%s\n' \
        "$headers" "$(json_field AccessKeyId)/$scope" "$signed" "$key" |
        sed 's/.*/header "&"/' | call_store -d "$body" "$url") && json_field 'SecretBinary|SecretString'
}

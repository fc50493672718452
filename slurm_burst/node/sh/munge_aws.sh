aws_secret() {
    case $1 in
        arn:*) region=$(echo "$1" | cut -d : -f 4) ;;
        *) region=$(aws_metadata placement/region) || return ;;
    esac
    url=https://secretsmanager.$region.amazonaws.com
    case $region in cn-*) url=$url.cn ;; esac
    url=${2:-$url}
    # curl signs requests from 7.75 on.
    if curl --help all | grep -q aws-sigv4; then
        roles=iam/security-credentials/
        if ! role=$(aws_metadata $roles) || ! reply=$(aws_metadata "$roles$role"); then
            echo 'the instance has no IAM role' >&2
            return 1
        fi
        reply=$(printf 'user "%s:%s"\nheader "X-Amz-Security-Token: %s"\n' \
            "$(field AccessKeyId)" "$(field SecretAccessKey)" "$(field Token)" |
            call_store --aws-sigv4 "aws:amz:$region:secretsmanager" -H 'Content-Type: application/x-amz-json-1.1' \
                -H 'X-Amz-Target: secretsmanager.GetSecretValue' -d "{\"SecretId\":\"$1\"}" "${url%/}/")
    else
        reply=$(aws secretsmanager get-secret-value --region "$region" --endpoint-url "$url" --secret-id="$1" --output json)
    fi && field 'SecretBinary|SecretString'
}

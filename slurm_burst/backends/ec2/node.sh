# What the node script needs to know of EC2.
cloud=aws
user_data_unit='cloud-final.service'
local_disks='/dev/disk/by-id/*EC2_NVMe_Instance_Storage*'
# The SDKs read the same variable.
metadata_url=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
metadata_ipv6=fd00:ec2::254
notice_time=120

call_metadata() {
    path=$1
    shift
    curl -fgsS -m 10 --noproxy '*' "$@" "${metadata_url%/}/latest/$path"
}

metadata() {
    token=$(call_metadata api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60') &&
        call_metadata "meta-data/$1" -H "X-aws-ec2-metadata-token: $token"
}

read_instance_id() { metadata instance-id; }
read_instance_type() { metadata instance-type; }
read_capacity() { metadata instance-life-cycle; }
read_address() { metadata local-ipv4; }
has_spot_notice() { metadata spot/instance-action >/dev/null 2>&1; }
# Nothing on EC2 renames a host that has a static name.
keep_hostname() { :; }

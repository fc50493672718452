# What the node script needs to know of the local cloud, which has no metadata server.
cloud=local
user_data_unit=

read_instance_id() { echo "$SLURM_BURST_INSTANCE_ID"; }
read_instance_type() { echo local; }
read_capacity() { echo "$SLURM_BURST_CAPACITY"; }
read_address() { echo 127.0.0.1; }
has_spot_notice() { false; }
keep_hostname() { :; }

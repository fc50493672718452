#!/bin/sh
## slurm-burst's node script. It returns at once.
# A subshell, because an admin may have pasted this into another script.
(
set -e
agent=/var/lib/slurm-burst-node/agent
mkdir -p "${agent%/*}"
cat >"$agent.new" <<'@END@'
@AGENT@
@END@
# An image that was made from a node holds that node's agent, which this one must replace.
action=restart
[ "$(cksum <"$agent.new")" = "$(cksum 2>/dev/null <"$agent")" ] && action=start
mv "$agent.new" "$agent"
exec sh "$agent" install $action </dev/null
)

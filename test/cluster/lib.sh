# What the test cluster's scripts share: folders, addresses and the way into the cluster.
# shellcheck shell=bash disable=SC2034

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repo=$(cd "$here/../.." && pwd)

# Outside the checkout, so that every clone shares the downloads and sees the same cluster.
cache=${TUTTI_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tutti-test}
state=$cache/cluster
cgroup=tutti-test-$(sha256sum <<<"$state" | cut -c1-8)

# These addresses exist only inside the cluster's network namespaces.
nodes=(node-1 node-2)
control_ip=10.200.0.1
pod_range=10.244.0.0/16
service_range=10.96.0.0/16
node_ip() { echo "10.200.0.1${1#node-}"; }
node_pod_range() { echo "10.244.${1#node-}.0/24"; }

torch_image=localhost/tutti-test/torch:1
pause_image=localhost/tutti-test/pause:1

say() { echo "cluster: $*" >&2; }
die() { say "$*"; exit 1; }

# Prints the host's id for the cluster's first process, and fails when there is none.
# The start time tells it from a later process that was given the same id.
control_pid() {
  local pid started now
  { read -r pid started <"$state/pid" && now=$(start_time "$pid"); } 2>/dev/null || return 1
  [[ $now == "$started" ]] && echo "$pid"
}

start_time() { awk '{ sub(/.*\) /, "") } $1 == "Z" { exit 1 } { print $20 }' "/proc/$1/stat"; }

is_up() { [[ -e $state/ready ]] && control_pid >/dev/null; }

# Runs a command in the control plane's network.
inside() {
  local pid
  pid=$(control_pid) || die "not running: start it with 'make cluster-up'"
  nsenter --target "$pid" --net "$@"
}

kube() { "$here/exec" kubectl "$@"; }

node_ctr() { ctr --address "$state/$1/run/containerd/containerd.sock" --namespace k8s.io "${@:2}"; }

# await WHAT COMMAND... repeats the command until it succeeds, for five minutes at most.
await() {
  local output deadline=$((SECONDS + 300))
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || die "gave up waiting for $1: $output"
    sleep 0.3
  done
}

#!/usr/bin/env bash
# A Ray cluster of two nodes on this machine. It listens on loopback only, and requires a token.
#
#   eval "$(cluster/local.sh start)"    starts the nodes that are not running, and sets the address and token
#   cluster/local.sh stop               stops these two nodes, and no other Ray
set -euo pipefail

directory=${LIPO_CLUSTER_DIR:-/tmp/lipo-cluster-$UID}  # keep it short: Ray's sockets go in here
node_cpu_count=${LIPO_CLUSTER_CPUS:-$((($(getconf _NPROCESSORS_ONLN) + 1) / 2))}
port=${LIPO_CLUSTER_PORT:-6379}
dashboard_port=${LIPO_CLUSTER_DASHBOARD_PORT:-8265}

exit_with_error() {
  echo "$0: $1" >&2
  exit 1
}

# The process id in a stale file may since have been reused.
is_node_running() {
  [[ -f $directory/$1.pid ]] &&
    [[ $(ps -ww -o args= -p "$(<"$directory/$1.pid")") == *"--temp-dir $directory/$1 "* ]]
}

start_node() {
  local node=$1
  shift
  is_node_running "$node" && return
  rm -f "$directory/$node.log"
  set -m  # a process group of its own, so that this terminal's Ctrl-C does not signal it
  nohup "$@" --temp-dir "$directory/$node" --num-cpus "$node_cpu_count" \
    </dev/null >"$directory/$node.log" 2>&1 &
  echo $! >"$directory/$node.pid"
  set +m
  until grep -qs "Ray runtime started" "$directory/$node.log"; do
    kill -0 $! 2>/dev/null || exit_with_error "the $node node did not start. See $directory/$node.log"
    sleep 0.2
  done
  echo "The $node node is running." >&2
}

stop_node() {
  is_node_running "$1" || return 0
  local pid
  pid=$(<"$directory/$1.pid")
  kill "$pid"
  for _ in {1..50}; do
    is_node_running "$1" || break
    sleep 0.2
  done
  kill -KILL -- "-$pid" 2>/dev/null || true
  rm "$directory/$1.pid"
}

umask 077
case ${1:-} in
  start)
    mkdir -p "$directory"
    [[ -O $directory && ! -L $directory ]] ||
      exit_with_error "$directory is not a directory that you own. Set LIPO_CLUSTER_DIR"
    [[ -s $directory/token ]] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$directory/token"
    unset RAY_ADDRESS RAY_AUTH_TOKEN
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$directory/token
    export RAY_USAGE_STATS_ENABLED=0 PYTHONUNBUFFERED=1
    # Without this, on Linux too, Ray replaces 127.0.0.1 with the machine's network address.
    export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
    start_node head ray start --head --block --node-ip-address 127.0.0.1 --port "$port" \
      --dashboard-host 127.0.0.1 --dashboard-port "$dashboard_port" --dashboard-agent-listen-port 0
    start_node worker python "$(dirname "$0")/local_worker.py" --gcs-address "127.0.0.1:$port"
    echo "unset RAY_AUTH_TOKEN"  # it would take precedence over RAY_AUTH_TOKEN_PATH
    printf 'export RAY_API_SERVER_ADDRESS=%q RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=%q\n' \
      "http://127.0.0.1:$dashboard_port" "$directory/token"
    ;;
  stop)
    stop_node worker
    stop_node head
    ;;
  *)
    echo "usage: $0 start|stop" >&2
    exit 2
    ;;
esac

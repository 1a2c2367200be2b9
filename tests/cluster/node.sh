# shellcheck shell=bash
# The node: network, mount and PID namespaces of its own. Ending its first process ends every other, and every mount.

NODE_IP=10.200.0.1
NODE_IP6=fd00:200::1

# The first process's ID, if that ID is still ours.
node_pid() {
  local pid
  pid=$(cat "$DIR/node.pid" 2>/dev/null) && grep -qzx "WORKSPACE_DNS_NODE=$DIR" "/proc/$pid/environ" 2>/dev/null && echo "$pid"
}

on_node() { nsenter --target "$(node_pid)" --net --mount --pid "$@"; }
ctr_() { on_node ctr -n k8s.io "$@"; }

start_node() {
  WORKSPACE_DNS_NODE=$DIR setsid unshare --net --mount --pid --fork "$SELF" init </dev/null >"$DIR/log/node.log" 2>&1 &
  await "the node's namespaces" test -f "$DIR/node.ready"
}

init() {
  local pid folder setting
  [ $$ = 1 ] || fail "init is the node's first process, not a command"
  # /proc is still the machine's, so this is our ID as the machine knows it.
  read -r pid _ </proc/self/stat
  echo "$pid" >"$DIR/node.pid"
  mount -t proc proc /proc
  mount --make-rshared /

  # The kubelet and containerd write to fixed places, where the machine's own Docker may live.
  mount -t tmpfs tmpfs /run
  mkdir -p /run/node
  for folder in /var/lib /var/log; do
    mkdir -p "/run/node$folder"/{upper,work}
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=/run/node$folder/upper,workdir=/run/node$folder/work" "$folder"
  done
  # The kubelet would set these for the whole machine; show it the values it wants instead.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/node/${setting//\//.}"
    mount --bind "/run/node/${setting//\//.}" "/proc/sys/${setting%=*}"
  done

  [ -d /proc/sys/net/bridge ] || modprobe br_netfilter
  for setting in ipv4/ip_forward=1 ipv6/conf/all/forwarding=1 ipv6/conf/default/accept_dad=0 \
    bridge/bridge-nf-call-iptables=1 bridge/bridge-nf-call-ip6tables=1; do
    echo "${setting#*=}" >"/proc/sys/net/${setting%=*}"
  done
  ip -batch - <<IP
link set lo up
link add node0 type bridge
address add $NODE_IP/24 dev node0
address add $NODE_IP6/64 dev node0 nodad
link set node0 up
route add default dev node0
route add ::/0 dev node0
IP
  touch "$DIR/node.ready"
  while true; do sleep infinity & wait; done
}

stop_node() {
  local pid
  pid=$(node_pid) || return 0
  stop kubelet
  # Deleting the containers removes their cgroups, the one thing that would outlive the node.
  ctr_ --timeout 5s --connect-timeout 1s tasks list -q 2>/dev/null |
    on_node xargs -r -P 4 -n 1 ctr -n k8s.io --timeout 20s tasks delete --force >/dev/null 2>&1 || true
  kill -9 "$pid"
  await "the node to end" test ! -e "/proc/$pid/ns/net"
  rmdir /sys/fs/cgroup/{,*/}k8s.io 2>/dev/null || true
}

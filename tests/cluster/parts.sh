# shellcheck shell=bash
# The cluster's programs: their configuration, and starting and stopping them on a node.

POD_CIDRS=10.244.0.0/16,fd00:244::/56
SERVICE_CIDRS=10.96.0.0/16,fd00:96::/112
CLUSTER_DNS=10.96.0.10

workspace_config() { if [ "$1" = 1 ]; then echo "$DIR/workspace.conf"; else echo "$DIR/workspace-$1.conf"; fi; }

write_credentials() {
  cat >"$DIR/kubeadm.yaml" <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $CONTROL_PLANE}
nodeRegistration: {name: node, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
certificatesDir: $DIR/pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: "$SERVICE_CIDRS"}
YAML
  {
    on_node kubeadm init phase certs all --config "$DIR/kubeadm.yaml"
    on_node kubeadm init phase kubeconfig super-admin --config "$DIR/kubeadm.yaml" --kubeconfig-dir "$DIR"
  } >"$DIR/log/kubeadm.log" 2>&1
  mv "$DIR/super-admin.conf" "$KUBECONFIG"
}

# corefile PORT KUBECONFIG ZONE: cluster DNS as kubeadm sets it up, with example.com standing in for the internet.
corefile() {
  cat <<CONF
.:$1 {
  bind $CONTROL_PLANE
  errors
  kubernetes $3 in-addr.arpa ip6.arpa {
    kubeconfig $2
    pods insecure
    ttl 5
  }
  file $DIR/example.com.zone example.com
}
CONF
}

# The Node is made ahead of its kubelet, so that it has the pod ranges that the routes expect.
register_node() {
  nsenter --target "$(NODE=node node_pid)" --net kubectl create -f - >/dev/null <<YAML
apiVersion: v1
kind: Node
metadata: {name: $NODE, labels: {kubernetes.io/hostname: $NODE}}
spec: {podCIDR: ${PODS4[$NODE]}, podCIDRs: [${PODS4[$NODE]}, "${PODS6[$NODE]}"]}
YAML
}

write_node_configs() {
  mkdir "$DIR/$NODE/cni"
  cat >"$DIR/$NODE/cni/10-bridge.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "dataDir": "/run/node/ipam",
    "ranges": [[{"subnet": "${PODS4[$NODE]}"}], [{"subnet": "${PODS6[$NODE]}"}]]}}]}
JSON
  cat >"$DIR/$NODE/containerd.toml" <<TOML
version = 2
root = "/run/node/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/client:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = { bin_dir = "$BIN/cni", conf_dir = "$DIR/$NODE/cni" }
TOML
}

write_configs() {
  echo "nameserver $CONTROL_PLANE" >"$DIR/resolv.conf"
  cat >"$DIR/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $DIR/pki/ca.crt}}
clusterDNS: [$CLUSTER_DNS]
clusterDomain: cluster.local
resolvConf: $DIR/resolv.conf
volumePluginDir: /run/node/volume-plugins
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
# Without cgroups for pods, the kubelet can panic when it takes a starting container for one to resize.
featureGates: {InPlacePodVerticalScaling: false}
failSwapOn: false
maxPods: 250
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
  cp "$REPO/tests/cluster/example.com.zone" "$DIR"
  corefile 53 "$KUBECONFIG" cluster.local >"$DIR/Corefile"
}

start() {
  local pki=$DIR/pki program=$1 n=${1##*-} args
  local apiserver=(
    --etcd-servers http://127.0.0.1:2379 --advertise-address "$CONTROL_PLANE"
    --service-cluster-ip-range "$SERVICE_CIDRS" --authorization-mode RBAC
    --enable-admission-plugins OwnerReferencesPermissionEnforcement --enable-aggregator-routing
    --client-ca-file "$pki/ca.crt"
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key"
    --kubelet-client-certificate "$pki/apiserver-kubelet-client.crt"
    --kubelet-client-key "$pki/apiserver-kubelet-client.key"
    --kubelet-preferred-address-types InternalIP
    --service-account-issuer https://kubernetes.default.svc.cluster.local
    --service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key")
  local controllers=(
    --leader-elect=false --secure-port 0 --root-ca-file "$pki/ca.crt" --flex-volume-plugin-dir /run/node/volume-plugins)
  case $1 in
    etcd) args=(--data-dir /run/node/etcd) ;;
    kube-apiserver) args=("${apiserver[@]}") ;;
    kube-controller-manager) args=(
      "${controllers[@]}" --kubeconfig "$KUBECONFIG" --service-account-private-key-file "$pki/sa.key"
      --allocate-node-cidrs --cluster-cidr "$POD_CIDRS" --node-cidr-mask-size-ipv4 20) ;;
    kube-scheduler) args=(--kubeconfig "$KUBECONFIG" --leader-elect=false) ;;
    containerd) args=(--config "$DIR/$NODE/containerd.toml") ;;
    kubelet) args=(
      --config "$DIR/kubelet.yaml" --kubeconfig "$KUBECONFIG" --root-dir /run/node/kubelet
      --cert-dir /run/node/kubelet-pki --hostname-override "$NODE" --node-ip "${IP4[$NODE]},${IP6[$NODE]}") ;;
    kube-proxy) args=(
      --kubeconfig "$KUBECONFIG" --hostname-override "$NODE" --proxy-mode "${PROXY_MODE[$NODE]}"
      --cluster-cidr "$POD_CIDRS" --conntrack-max-per-core 0 --oom-score-adj 0
      --iptables-min-sync-period "${MIN_SYNC_PERIOD:-1s}") ;;
    enforcer) program=$DIR/enforcer args=("$NODE") ;;
    coredns) args=(-conf "$DIR/Corefile") ;;
    workspace-apiserver-[123]) program=kube-apiserver args=(
      "${apiserver[@]}" --secure-port "$((6443 + n))" --etcd-prefix "/workspace-$n") ;;
    workspace-controllers-[123]) program=kube-controller-manager args=(
      "${controllers[@]}" --kubeconfig "$(workspace_config "$n")" --controllers
      '*,-persistentvolume-binder-controller,-endpoints-controller,-endpointslice-controller') ;;
    workspace-coredns-[123]) program=coredns args=(-conf "$DIR/workspace-$n.Corefile") ;;
    *) fail "no part named $1" ;;
  esac
  # Fewer garbage collections leave more of a small machine to the tests, until a part has a great deal to hold.
  # shellcheck disable=SC2016  # The node's shell expands these.
  GOGC=250 GOMEMLIMIT=2500MiB on_node setsid -f sh -c 'echo $$ >"$0"; exec "$@"' "$DIR/$NODE/$1.pid" "$program" "${args[@]}" \
    </dev/null >>"$DIR/log/$NODE-$1.log" 2>&1
}

stop() {
  [ -f "$DIR/$NODE/$1.pid" ] || return 0
  # shellcheck disable=SC2016  # The ID means something only on the node.
  on_node sh -c 'kill -9 "$0"; while [ -e "/proc/$0" ]; do sleep 0.05; done' "$(cat "$DIR/$NODE/$1.pid")" 2>/dev/null
  rm "$DIR/$NODE/$1.pid"
}

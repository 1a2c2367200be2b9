# Values for vcluster's own chart. The vcluster runs no CoreDNS, and its pods ask their workspace's nameserver.
controlPlane:
  coredns:
    # This must stay on, or vcluster does not apply the manifest below.
    enabled: true
    # vcluster creates no pod until this Service exists. Nothing is behind it: admission replaces its address in each pod.
    overwriteManifests: |
      apiVersion: v1
      kind: Service
      metadata:
        name: kube-dns
        namespace: kube-system
      spec:
        ports:
          - {name: dns, port: 53, targetPort: 1053, protocol: UDP}
          - {name: dns-tcp, port: 53, targetPort: 1053, protocol: TCP}
        selector:
          k8s-app: vcluster-kube-dns

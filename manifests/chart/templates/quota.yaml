# GKE admits pods of this priority class outside kube-system only under a quota that names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ printf "%s-critical-pods" .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  # The nameservers outlive an uninstall, and their pods must still be replaced.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}

# The syncer's account and rights in a workspace. Apply this to the workspace's API server, not to the host.
apiVersion: v1
kind: ServiceAccount
metadata: {name: spec-syncer, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: spec-syncer}
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, services, configmaps, secrets, persistentvolumeclaims]
    verbs: [get, list, watch]
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/status, persistentvolumeclaims/status], verbs: [update]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: spec-syncer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spec-syncer}
subjects: [{kind: ServiceAccount, name: spec-syncer, namespace: kube-system}]

# A workspace with an API server of its own, whose pods run in the host namespace team-a.
syncers:
  - {workspace: team-a, hostNamespace: team-a, kubeconfigSecret: team-a-kubeconfig}

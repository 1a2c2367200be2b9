# A workspace whose pods may look up one outside name, and whose denied lookups are logged by pod.
---
apiVersion: v1
kind: Namespace
metadata:
  name: sandbox
  labels: {workspacedns.dev/workspace: sandbox}
  annotations:
    workspacedns.dev/settings: |
      outside:
        allow: [www.example.com]
      queryLog: Denied
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: job, namespace: sandbox}
spec:
  selector: {matchLabels: {app: job}}
  template:
    metadata: {labels: {app: job}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - {name: main, image: localhost/client:1}

# Two workspaces that each have a Service `web`, and a pod behind it, in a namespace that they know as `shop`.
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-a-shop
  labels: {workspacedns.dev/workspace: team-a, workspacedns.dev/namespace: shop}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: team-a-shop}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: team-a-shop}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: team-a-shop, labels: {app: web}}
spec:
  serviceAccountName: web
  containers: [{name: client, image: "localhost/client:1"}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-b-shop
  labels: {workspacedns.dev/workspace: team-b, workspacedns.dev/namespace: shop}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: team-b-shop}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: team-b-shop}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: team-b-shop, labels: {app: web}}
spec:
  serviceAccountName: web
  containers: [{name: client, image: "localhost/client:1"}]

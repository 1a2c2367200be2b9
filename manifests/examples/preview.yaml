# A preview of staging that replaces web, and mocks a payment API.
---
apiVersion: v1
kind: Namespace
metadata:
  name: pr-812-shop
  labels: {workspacedns.dev/workspace: pr-812, workspacedns.dev/namespace: shop}
  annotations:
    workspacedns.dev/settings: |
      base: staging
      own: [web.shop]
      hosts: {api.payments.example: payments-mock.shop}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: pr-812-shop}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: pr-812-shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: localhost/client:1
          command: [sh, -c, "echo web of pr-812 >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
---
apiVersion: v1
kind: Service
metadata: {name: payments-mock, namespace: pr-812-shop}
spec:
  selector: {app: payments-mock}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: payments-mock, namespace: pr-812-shop}
spec:
  selector: {matchLabels: {app: payments-mock}}
  template:
    metadata: {labels: {app: payments-mock}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: localhost/client:1
          command: [sh, -c, "echo payments-mock of pr-812 >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]

---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
    workspacedns.dev/pool-port: "32658"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
    workspacedns.dev/workspace: a
  name: nameserver-a
  namespace: home
spec:
  clusterIP: "10.96.0.5"
  clusterIPs:
  - "10.96.0.5"
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  ports:
  - name: dns
    port: 53
    protocol: UDP
    targetPort: 32658
  - name: dns-tcp
    port: 53
    protocol: TCP
    targetPort: 32658
  selector:
    app: pool-0
  sessionAffinity: None
  type: ClusterIP
---
data:
  db.common: db.common
  kube-dns.kube-system: nameserver-a.home
  kubernetes.default: kubernetes.default
  logs: logging
  shop: h1
metadata:
  annotations:
    server.workspacedns.dev/settings: "{\"stubZones\":{\"corp\":[\"10.96.0.20:53\"]},\"unmapped\":\"Hide\",\"zone\":\"cluster.local\"}"
    workspacedns.dev/addresses: "10.96.0.5"
    workspacedns.dev/callers: "{\"manager\":\"10.96.0.81:8081\",\"refusesStrangers\":true,\"workspace\":\"a\"}"
    workspacedns.dev/closed: "true"
    workspacedns.dev/defaults: 997f21c3663b
    workspacedns.dev/managed: "true"
    workspacedns.dev/pool-port: "32658"
    workspacedns.dev/served-namespaces: h1
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
    workspacedns.dev/workspace: a
  name: nameserver-a
  namespace: home
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/workspace: a
  name: nameserver-a
  namespace: home
spec:
  egress:
  - ports:
    - port: 1053
      protocol: UDP
    to:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: corp
      podSelector:
        matchLabels:
          app: bind
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
      protocol: TCP
    to:
    - ipBlock:
        cidr: 10.96.0.20/32
  ingress:
  - from:
    - namespaceSelector:
        matchExpressions:
        - key: workspacedns.dev/workspace
          operator: In
          values:
          - a
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - home
    ports:
    - port: 32658
      protocol: UDP
    - port: 32658
      protocol: TCP
  podSelector:
    matchLabels:
      app: pool-0
  policyTypes:
  - Ingress
  - Egress
---
data:
  "32658": nameserver-a
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
  name: pool-0
  namespace: home
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
  name: pool-0
  namespace: home
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
  name: pool-0
  namespace: home
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
  name: pool-0
  namespace: home
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pool-0
subjects:
- kind: ServiceAccount
  name: pool-0
  namespace: home
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
  name: pool-0
  namespace: home
spec:
  egress:
  - ports:
    - port: 1053
      protocol: UDP
    - port: 1053
      protocol: TCP
    to:
    - ipBlock:
        cidr: 192.0.2.54/32
  - ports:
    - port: 6443
      protocol: TCP
    to:
    - ipBlock:
        cidr: 192.0.2.1/32
  - ports:
    - port: 8081
      protocol: TCP
    to:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: home
      podSelector:
        matchLabels:
          app.kubernetes.io/name: dns-manager
  - ports:
    - port: 8081
      protocol: TCP
    to:
    - ipBlock:
        cidr: 10.96.0.81/32
  ingress:
  - ports:
    - endPort: 32657
      port: 10000
      protocol: UDP
    - endPort: 32657
      port: 10000
      protocol: TCP
    - endPort: 32767
      port: 32659
      protocol: UDP
    - endPort: 32767
      port: 32659
      protocol: TCP
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: home
      podSelector:
        matchLabels:
          app.kubernetes.io/name: dns-manager
    ports:
    - port: 8080
      protocol: TCP
  podSelector:
    matchLabels:
      app: pool-0
  policyTypes:
  - Ingress
  - Egress
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
    workspacedns.dev/revision: b174f3fe4eac
    workspacedns.dev/settings: "{\"handoverSeconds\":120,\"hostZone\":\"cluster.local\",\"image\":\"image:1\",\"lameDuckSeconds\":15,\"pod\":{\"extraArgs\":[],\"imagePullPolicy\":null,\"imagePullSecrets\":[],\"nodeSelector\":{},\"priorityClassName\":\"\",\"resources\":null,\"tolerations\":[]},\"port\":5353,\"stubZones\":[],\"unmapped\":\"Hide\",\"upstreams\":[\"192.0.2.54:1053\"],\"zone\":\"cluster.local\"}"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
  name: pool-0
  namespace: home
spec:
  progressDeadlineSeconds: 120
  replicas: 2
  revisionHistoryLimit: 1
  selector:
    matchLabels:
      app: pool-0
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        workspacedns.dev/revision: b174f3fe4eac
      labels:
        app: pool-0
        app.kubernetes.io/name: dns-server
        workspacedns.dev/pool: pool-0
    spec:
      containers:
      - args:
        - --pool=pool-0
        - --host-zone=cluster.local
        - --lame-duck=15s
        - --handover=120s
        - --upstream=192.0.2.54:1053
        command:
        - dns-server
        env:
        - name: NAMESPACE
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.namespace
        - name: POD_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.name
        image: image:1
        imagePullPolicy: IfNotPresent
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /healthz
            port: http
            scheme: HTTP
          periodSeconds: 20
          successThreshold: 1
          terminationGracePeriodSeconds: 1
          timeoutSeconds: 3
        name: dns-server
        ports:
        - containerPort: 8080
          name: http
          protocol: TCP
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /readyz
            port: http
            scheme: HTTP
          periodSeconds: 3
          successThreshold: 1
          timeoutSeconds: 3
        resources:
          limits:
            cpu: "1"
            memory: 512Mi
          requests:
            cpu: 20m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: FallbackToLogsOnError
      dnsPolicy: ClusterFirst
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccount: pool-0
      serviceAccountName: pool-0
      terminationGracePeriodSeconds: 265
      tolerations:
      - effect: NoExecute
        key: node.kubernetes.io/not-ready
        operator: Exists
        tolerationSeconds: 10
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 10
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app: pool-0
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        nodeTaintsPolicy: Honor
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
      - labelSelector:
          matchLabels:
            app: pool-0
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    app.kubernetes.io/managed-by: dns-manager
    workspacedns.dev/pool: pool-0
  name: pool-0
  namespace: home
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: pool-0
  unhealthyPodEvictionPolicy: AlwaysAllow
---
metadata:
  annotations:
    workspacedns.dev/managed: "true"
  generation: 1
  labels:
    workspacedns.dev/manager: home
    workspacedns.dev/workspace: a
  name: workspace-isolation
  namespace: h1
  ownerReferences:
  - apiVersion: v1
    kind: Namespace
    name: home
    uid: ""
spec:
  egress:
  - to:
    - namespaceSelector:
        matchExpressions:
        - key: workspacedns.dev/workspace
          operator: In
          values:
          - a
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - home
    - namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values:
          - logging
  - ports:
    - port: 32658
      protocol: UDP
    - port: 32658
      protocol: TCP
    to:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: home
      podSelector:
        matchLabels:
          app: pool-0
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
      protocol: TCP
    to:
    - ipBlock:
        cidr: 10.96.0.5/32
  - ports:
    - port: 1053
      protocol: UDP
    to:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: common
      podSelector:
        matchLabels:
          app: db
  - ports:
    - port: 6443
      protocol: TCP
    to:
    - ipBlock:
        cidr: 192.0.2.1/32
  - to:
    - ipBlock:
        cidr: 0.0.0.0/0
        except:
        - 10.244.0.0/16
        - 10.96.0.0/16
        - 192.0.2.53/32
        - 192.0.2.54/32
  - ports:
    - endPort: 52
      port: 1
      protocol: UDP
    - endPort: 52
      port: 1
      protocol: TCP
    - endPort: 65535
      port: 54
      protocol: UDP
    - endPort: 65535
      port: 54
      protocol: TCP
    to:
    - ipBlock:
        cidr: 192.0.2.53/32
  - ports:
    - endPort: 1052
      port: 1
      protocol: UDP
    - endPort: 1052
      port: 1
      protocol: TCP
    - endPort: 65535
      port: 1054
      protocol: UDP
    - endPort: 65535
      port: 1054
      protocol: TCP
    to:
    - ipBlock:
        cidr: 192.0.2.54/32
  - to:
    - ipBlock:
        cidr: "::/0"
        except:
        - fd00:244::/56
  ingress:
  - from:
    - namespaceSelector:
        matchExpressions:
        - key: workspacedns.dev/workspace
          operator: In
          values:
          - a
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - home
  podSelector: {}
  policyTypes:
  - Ingress
  - Egress

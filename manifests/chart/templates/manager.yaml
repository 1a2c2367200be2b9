{{- $callersPort := include "workspace-dns.callersPort" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dns-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
spec:
  replicas: {{ .Values.manager.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: dns-manager}
  template:
    metadata:
      labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 8 }}
    spec:
      serviceAccountName: dns-manager
      {{- include "workspace-dns.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app.kubernetes.io/name: dns-manager}
      containers:
        - name: dns-manager
          command: [dns-manager]
          args:
            {{- range include "workspace-dns.args" . | fromJsonArray }}
            - {{ toJson . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: http, containerPort: 8080}
            - {name: callers, containerPort: {{ $callersPort }}}
            {{- if .Values.admission.enabled }}
            - {name: webhook, containerPort: {{ .Values.admission.port }}}
            {{- end }}
          resources: {{ toJson .Values.manager.resources }}
          {{- include "workspace-dns.container" . | nindent 10 }}
          {{- include "workspace-dns.probes" . | nindent 10 }}
---
# Nameservers ask here whose a query's address is.
apiVersion: v1
kind: Service
metadata:
  name: dns-manager-callers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: dns-manager}
  ports:
    - {name: callers, port: 8081, targetPort: {{ $callersPort }}}
{{- if gt (int .Values.manager.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dns-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: dns-manager}
{{- end }}
{{- if .Values.admission.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: dns-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: dns-manager}
  ports:
    # By name, so that a pod without the webhook is no endpoint.
    - {name: webhook, port: 443, targetPort: webhook}
{{- with .Values.admission.peers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns-manager
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "workspace-dns.labels" "dns-manager" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: dns-manager}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: {{ $.Values.admission.port }}}]
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dns-server}
      ports: [{port: {{ $callersPort }}}]
    - ports: [{port: 8080}]
{{- end }}
{{- end }}

{{- define "check" -}}
check() {
  lookups=$((lookups + 1))
  case $(getent ahostsv4 "$1") in "$2 "*) wget -qO- "log/wrong/$1" ;; esac
}
{{- end }}
{{- range list "db" "cache" }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ . }}}
spec:
  ports: [{port: 80}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-install}
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: main
          image: localhost/client:1
          command:
            - sh
            - -c
            - |
              {{- include "check" . | nindent 14 }}
              check db {{ .Values.base.db }}
              wget -qO- "log/done/$lookups" || true
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      containers:
        - name: main
          image: localhost/client:1
          command:
            - sh
            - -c
            - |
              {{- include "check" . | nindent 14 }}
              trap 'end=$(($(date +%s) + {{ .Values.secondsWhileStopping }}))' TERM
              until [ -n "$end" ] && [ "$(date +%s)" -gt "$end" ]; do
                check db {{ .Values.base.db }}
                check cache {{ .Values.base.cache }}
                sleep 0.2
              done
              wget -qO- "log/done/$lookups" || true

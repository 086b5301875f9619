{{- $config := merge (deepCopy .Values.config) (dict "queues_from" (list "kubernetes")) | toJson }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data:
  config.json: {{ quote $config }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {name: https, port: 7480}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
spec:
  serviceName: {{ .Release.Name }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations: {checksum/config: {{ sha256sum $config | quote }}}
    spec:
      {{- include "allotd.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: daemon
          {{- include "allotd.container" . | nindent 10 }}
          args:
            - serve
            - --listen=0.0.0.0:7480
            - --config=/etc/allotd/config/config.json
            - --tls-cert=/etc/allotd/credentials/tls.crt
            - --tls-key=/etc/allotd/credentials/tls.key
            - --bridge-token-file=/etc/allotd/credentials/token
          env:
            - {name: ALLOTD_DATA, value: /data/allotd}
            - {name: ALLOTD_CA_FILE, value: /etc/allotd/credentials/ca.crt}
          ports:
            - {name: https, containerPort: 7480}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.daemon.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/allotd/config}
            - {name: credentials, mountPath: /etc/allotd/credentials}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: credentials, secret: {secretName: {{ include "allotd.secret" . }}, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.daemon.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.daemon.storage }}}

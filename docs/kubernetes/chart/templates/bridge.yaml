apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}-bridge, namespace: {{ .Release.Namespace }}}
spec:
  replicas: {{ .Values.bridge.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}-bridge}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-bridge}
    spec:
      {{- include "allotd.pod" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-bridge
      containers:
        - name: bridge
          {{- include "allotd.container" . | nindent 10 }}
          args:
            - kubernetes
            - --scheduler-name={{ .Values.schedulerName }}
            - --lease-name={{ include "allotd.lease" . }}
            - --lease-namespace={{ .Values.lease.namespace }}
            - --probes=0.0.0.0:7481
          env:
            - {name: ALLOTD_URL, value: "https://{{ .Release.Name }}.{{ .Release.Namespace }}.svc:7480"}
            - {name: ALLOTD_CA_FILE, value: /etc/allotd/authority/ca.crt}
            - name: ALLOTD_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "allotd.secret" . }}, key: token}
          ports:
            - {name: probes, containerPort: 7481}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.bridge.resources }}
          volumeMounts:
            - {name: authority, mountPath: /etc/allotd/authority}
      volumes:
        - name: authority
          secret:
            secretName: {{ include "allotd.secret" . }}
            items: [{key: ca.crt, path: ca.crt}]

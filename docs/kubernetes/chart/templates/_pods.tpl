{{- define "allotd.secret" -}}
{{ .Values.existingSecret | default (printf "%s-credentials" .Release.Name) }}
{{- end }}

{{- define "allotd.lease" -}}
{{ .Values.lease.name | default .Values.schedulerName }}
{{- end }}

{{- define "allotd.pod" -}}
# Or the Service would set ALLOTD_PORT and the like.
enableServiceLinks: false
priorityClassName: system-cluster-critical
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  fsGroup: 10000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "allotd.container" -}}
image: {{ required "Build docs/kubernetes/Containerfile, push it, and name it with --set image=..." .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

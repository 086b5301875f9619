{{- if not .Values.existingSecret }}
{{- $name := include "allotd.secret" . }}
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
data: {{ toJson .data }}
{{- else }}
{{- $authority := genCA "allotd" 3650 }}
{{- $service := printf "%s.%s.svc" .Release.Name .Release.Namespace }}
{{- $names := concat (list $service "localhost") .Values.hostNames }}
{{- $certificate := genSignedCert "allotd daemon" (list "127.0.0.1") $names 3650 $authority }}
data:
  token: {{ printf "allotd_%s" (randAlphaNum 48) | b64enc }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
{{- end }}

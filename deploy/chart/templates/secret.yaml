{{- if not .Values.hashKeySecret }}
{{- $name := printf "%s-hash-key" (include "overhear.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "overhear.labels" . | nindent 4 }}
data:
  key: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "key" (randAlphaNum 48 | b64enc) }}
{{- end }}

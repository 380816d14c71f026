{{- define "overhear.name" -}}
{{ ternary .Release.Name (printf "%s-overhear" .Release.Name) (contains "overhear" .Release.Name) | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "overhear.selector" -}}
app.kubernetes.io/name: overhear
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "overhear.labels" -}}
{{ include "overhear.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "overhear.scope" -}}
{{- with .Values.scope }}
{{- if not (or .namespaces .selector .allNamespaces .all) }}
{{- fail "choose a scope: set scope.namespaces, scope.selector, scope.allNamespaces or scope.all" }}
{{- else if or (and .all (or .namespaces .selector)) (and .allNamespaces .namespaces) }}
{{- fail "choose one scope: scope.all and scope.allNamespaces would override the narrower one that is set too" }}
{{- end }}
{{- range .namespaces }}
- {{ print "--namespace=" . | quote }}
{{- end }}
{{- with .selector }}
- {{ print "--selector=" . | quote }}
{{- end }}
{{- if .allNamespaces }}
- --all-namespaces
{{- end }}
{{- if .all }}
- --all
- --kubernetes
{{- end }}
{{- end }}
{{- end }}

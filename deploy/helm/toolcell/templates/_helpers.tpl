{{- define "toolcell.name" -}}
{{ ternary .Release.Name (printf "%s-toolcell" .Release.Name) (contains "toolcell" .Release.Name) }}
{{- end }}

{{- define "toolcell.selector" -}}
app.kubernetes.io/name: toolcell
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolcell.metadata" -}}
name: {{ include "toolcell.name" . }}
labels:
  {{- include "toolcell.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

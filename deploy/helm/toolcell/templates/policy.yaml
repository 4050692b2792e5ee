apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "toolcell.metadata" . | nindent 2 }}
data:
  policy.toml: {{ .Values.policy | toJson }}

{{- if gt (int .Values.replicas.min) (int .Values.replicas.max) }}
{{- fail "replicas.min is more than replicas.max" }}
{{- else if lt (int .Values.replicas.min) (int .Values.replicas.max) }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "toolcell.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "toolcell.name" . }}}
  minReplicas: {{ .Values.replicas.min }}
  maxReplicas: {{ .Values.replicas.max }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.replicas.targetCpuPercent }}}
{{- end }}

apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "toolcell.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "toolcell.selector" . | nindent 6 }}

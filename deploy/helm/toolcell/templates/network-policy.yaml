apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "toolcell.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "toolcell.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.from }}
      ports: [{port: http}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with .Values.networkPolicy.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}

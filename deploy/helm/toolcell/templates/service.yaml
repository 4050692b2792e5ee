apiVersion: v1
kind: Service
metadata:
  {{- include "toolcell.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "toolcell.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8750, targetPort: http}

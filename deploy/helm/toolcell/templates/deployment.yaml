apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toolcell.metadata" . | nindent 2 }}
spec:
  {{- if eq (int .Values.replicas.min) (int .Values.replicas.max) }}
  replicas: {{ .Values.replicas.min }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "toolcell.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolcell.selector" . | nindent 8 }}
      annotations:
        checksum/policy: {{ .Values.policy | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      {{- if not .Values.privileged }}
      hostUsers: false # which Kubernetes requires of a pod with an unmasked /proc
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true # so that the pod's first process collects orphans
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {{ toJson .Values.seccompProfile }}
        appArmorProfile: {{ toJson .Values.appArmorProfile }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "toolcell.selector" . | nindent 14 }}
      containers:
        - name: toolcell
          image: {{ .Values.image | quote }}
          ports:
            - {name: http, containerPort: 8750}
          envFrom:
            - secretRef: {name: {{ .Values.secretName | quote }}}
          env:
            # Named, so that a pod does not start without them, on a database of its own.
            {{- range list "TOOLCELL_DATABASE" "TOOLCELL_SECRET_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ $.Values.secretName | quote }}, key: {{ . }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            procMount: Unmasked # the kernel gives a cell its /proc only if none of ours is masked
            {{- end }}
          resources: {{ toJson .Values.resources }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300 # an upgrade may migrate a large database
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until load balancers have stopped sending to it
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cache, mountPath: /data}
            - {name: policy, mountPath: /data/policy.toml, subPath: policy.toml, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: cache
          emptyDir: {sizeLimit: {{ .Values.cacheSize | quote }}}
        - name: policy
          configMap: {name: {{ include "toolcell.name" . }}}
        - name: tmp
          emptyDir: {}

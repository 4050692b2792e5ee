# See docs/deployment.md.

# Built from images/service.Dockerfile, and pushed to a registry of yours.
image: toolcell:0.2.0
imagePullSecrets: []

# A Secret that you make. Each key becomes a variable of the service.
# It must have TOOLCELL_DATABASE and TOOLCELL_SECRET_KEY.
secretName: toolcell

# The text of policy.toml. Changing it restarts the replicas, one at a time.
policy: ""

# More variables, in a container's form, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []

# The fewest and the most replicas, and the share of its requested processor at which one is busy.
# Each replica opens up to 15 connections to PostgreSQL.
replicas:
  min: 2
  max: 6
  targetCpuPercent: 70

# One replica makes good use of two to four cores.
resources:
  requests: {cpu: "2", memory: 4Gi}
  limits: {memory: 4Gi}

# For the environments of tools' dependencies. A replica can rebuild them.
cacheSize: 20Gi

# A little over the policy's pool.drain_seconds. Raise it if a write may take longer.
terminationGracePeriodSeconds: 320

# A RuntimeClass, such as Kata's, that puts each replica in a virtual machine.
runtimeClassName: ""

# Only for a runtime that cannot give a pod a user namespace. Use it with a virtual machine.
privileged: false

# The runtime's default profiles forbid the namespaces that cells are made of. If your nodes have
# images/service.seccomp.json or images/service.apparmor, name them here with type Localhost.
seccompProfile: {type: Unconfined}
appArmorProfile: {type: Unconfined}

networkPolicy:
  # Who may call the service. Add the namespaces of your agents and your ingress controller.
  from:
    - podSelector: {}
  # Where the service may connect, besides DNS. Cells have no network at all.
  egress:
    # PostgreSQL, in the cluster or outside it.
    - ports: [{port: 5432}]
    # Connections, mounted servers, webhooks and the package index; not a cloud's metadata service.
    - ports: [{port: 443}]
      to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "2000::/3"}

# With a host, there is an Ingress for it.
ingress:
  host: ""
  className: ""
  tlsSecretName: ""
  annotations: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []

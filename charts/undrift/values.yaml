image:
  # Build it from the Dockerfile, and push it to a registry of your own.
  repository: undrift
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Active replicas. They divide the Stacks among themselves.
shards: 1
# Further replicas, each ready to take the place of an active one.
standbys: 1

# If any, only these are watched, and the controller gets Roles in them in place of a ClusterRole.
namespaces: []
# Only Stacks with these labels, such as "team=payments,tier!=dev".
selector: ""

# For Stacks that do not say.
mode: safe
interval: 1m
# No Stack or rule may go beyond this mode.
maxMode: auto
# How long running operations may go on when a pod is told to stop.
gracePeriodSeconds: 600
logFormat: json

# What Stacks may use. Read docs/security.md before widening any of it.
stacks:
  # Those of the pod's variables that providers, backends and git see. * stands for any text.
  passEnv: []
  # Files and directories that providers and backends may read, such as a workload identity's token.
  readable: []
  # If any, the only providers that may run: [HOST/]NAMESPACE/NAME, in which a part may be *.
  allowedProviders: []
  allowProvisioners: false
  # Take no approval from spec.approve, so that the right to edit a Stack is not the right to
  # approve. Lower maxMode too, or an editor can make a change need no approval.
  ignoreSpecApprove: false

# The contents of undrift.yaml, without stacks: auth, notifications, webhookSecretFile, pluginDir and so on.
config: {}

api:
  # A Secret with the HTTP API's token under the key `token`. By default the chart makes one. Tools
  # that render the chart without a cluster, such as Argo CD, would make a new one each time.
  existingSecret: ""
  # Take the cluster's own tokens, with the rights that RBAC gives them on Stacks. This needs a
  # ClusterRole, for TokenReview and SubjectAccessReview.
  clusterTokens: true
  # A Secret with the files that config.auth names. Its keys are in /var/run/secrets/undrift/auth.
  authSecret: ""
  tls:
    # Serve HTTPS with this Secret of the type kubernetes.io/tls. A renewal needs no restart.
    secret: ""
    # Replicas also trust each other by the Secret's ca.crt, which keeps them in touch while a
    # renewal has reached only some. Only for an authority of your own.
    trustCA: false

# Past runs. By default each pod keeps its own in SQLite on its data volume, and unless that is a
# persistentVolumeClaim, they are lost whenever the pod is replaced. See docs/history.md.
history:
  # A Secret with a postgres:// URL under the key `url`. All replicas then share that database.
  existingSecret: ""
  # How long a run is kept. By default 90d.
  retention: ""

# The clouds' audit records, which show drift within seconds. See docs/cloud-events.md.
cloudEvents:
  # SQS queues with CloudTrail's records. The service account needs a role that may read them.
  queueUrls: []
  # A Secret with the token for POST /hooks/cloud under the key `token`.
  tokenSecret: ""

# Clones, providers, caches, the journal and the history. State and records are not here.
data:
  # A volume's source. For one on a disk, use `ephemeral`, or with a single replica
  # `persistentVolumeClaim`. By default an emptyDir.
  volume: {}

serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true

# Providers count towards the limit: together they get half of it.
resources:
  requests: {cpu: 100m, memory: 512Mi}
  limits: {memory: 4Gi}

# These meet the Pod Security level `restricted`.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

extraArgs: []
env: []
envFrom: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
# By default replicas prefer different nodes.
affinity: {}
priorityClassName: ""

serviceMonitor:
  enabled: false
  interval: 30s
  # More fields of its endpoint, such as tlsConfig and authorization.
  endpoint: {}
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
podDisruptionBudget:
  enabled: false
  maxUnavailable: 1
networkPolicy:
  enabled: false
  # Who may reach the HTTP port, besides the replicas themselves: a list of NetworkPolicy peers.
  from: []
  # If any, the only ways out, besides to other replicas. They must cover DNS and the API server.
  egress: []

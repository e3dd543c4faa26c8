image:
  # Required. No image is published: build and push one, as docs/guides/install.md says.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., to pin the image. It takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in kube-system.
  pullSecrets: []

# Mooring's config file, as docs/reference/configuration.md describes it. An unknown key is an error.
config:
  # Required: aws or digitalocean.
  provider: ""

# On AWS, with neither of these set, the instance's role is used.
credentials:
  # A Secret in kube-system. AWS reads its keys access-key-id and secret-access-key.
  # DigitalOcean reads access-token, by default from the Secret "digitalocean".
  secretName: ""
  # AWS only: the role to assume with the ServiceAccount's token (IRSA).
  roleARN: ""

# The API server's own address, for clusters where nothing serves the "kubernetes"
# Service until Nodes are initialized (no kube-proxy).
apiServer:
  host: ""
  port: 6443

routes:
  # The pod CIDR, or one per IP family. Setting it turns on cloud routes (AWS).
  clusterCIDRs: []

# Run the node and route controllers under the ServiceAccounts that Kubernetes has for them.
useServiceAccountCredentials: false

# At most one runs on a Node. null means 2 if two Nodes fit, and otherwise 1.
# `helm template` and Argo CD cannot count Nodes. They get 2 if safe rollouts are on or Mooring
# replaces the AWS Load Balancer Controller. Set 1 there if only one Node fits. Set 2 if you have
# more, to upgrade one pod at a time.
replicas: null

podDisruptionBudget:
  # Added only where two replicas can run, so it never blocks the drain of a single Node.
  enabled: true

# The host port of /healthz and /metrics.
port: 10258

# The webhook that prepares new pods in namespaces labelled mooring.dev/safe-rollouts=true.
# To hold a leaving Node, it is also called for evictions in every namespace, and for Karpenter's
# deletions of Nodes. It needs Kubernetes 1.30 or later.
safeRollouts:
  enabled: true
  # A host port, on the pod's address. The API servers must be able to reach it.
  port: 10268

# Have kubectl print what Mooring would refuse or ignore in a LoadBalancer Service. This refuses
# nothing itself, and uses the server of safeRollouts.
serviceWarnings:
  enabled: true

# Give a class to each new LoadBalancer Service that has none: the AWS Load Balancer Controller's
# where Mooring replaces it, and otherwise Mooring's. While no replica runs, such a Service
# cannot be created. It uses the server of safeRollouts.
classWebhook:
  enabled: false

# Policies that keep Mooring's token from changing a Service's spec, anything in a pod but its
# readiness gates, and others' EndpointSlices. They are added on Kubernetes 1.30 or later:
# give `helm template` the cluster's --kube-version.
admissionPolicies:
  enabled: true

metrics:
  # Listen on the Node's addresses, not only on loopback, and add a headless
  # Service. /metrics always needs a token that may get it.
  expose: false
  # These two need the Prometheus operator's CRDs. A ServiceMonitor implies expose.
  serviceMonitor: false
  alerts: false
  # For both, so that your Prometheus selects them.
  labels: {}
  # Add the Grafana dashboard as a ConfigMap with the label grafana_dashboard.
  dashboard: false

resources:
  requests:
    cpu: 100m
    memory: 128Mi

# false needs config.servicesOnly. The two ports above are then the pod's, not the host's.
hostNetwork: true

# AWS only. With false, Mooring never asks the instance metadata service, not even for credentials.
instanceMetadata: true

# The pods run on Nodes that have this label, whatever its value. Empty means any.
controlPlaneLabel: node-role.kubernetes.io/control-plane
# More labels that those Nodes must have.
nodeSelector: {}

# Added to what the chart sets.
extraArgs: []
extraEnv: []
extraTolerations: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}

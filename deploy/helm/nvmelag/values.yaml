image:
  # Build deploy/Containerfile, and put its name in your registry here.
  repository: nvmelag
  # The default is the chart's appVersion.
  tag: ""
imagePullSecrets: []

# The pod shares the node's network, so this opens the port on the node.
port: 10420

# The metrics name NQNs and addresses, which are enough for `nvme connect`. So they need a bearer token.
token:
  enabled: true
  # A Secret of yours with the key `token`. Without one, the chart makes a token, and keeps it across upgrades.
  existingSecret: ""

tls:
  # A Secret of type kubernetes.io/tls. With it the port serves only HTTPS.
  existingSecret: ""
  # The PodMonitor's tlsConfig, such as `ca` and `serverName`.
  scrapeConfig: {}

# Added to config.toml, after `listen` and the token's and the certificate's keys.
config: ""

# Gives the pod CAP_NET_ADMIN, which `[quarantine]` and `watchdog.nic_stall_timeout` in `config` need.
netAdmin: false

# Gives the pod CAP_SYS_PTRACE, with which it reaches the socket of an SPDK that runs in another container.
ptrace: false

# Cordons a node that sends a pause storm. RBAC cannot limit a pod to its own node, so each may then change any node.
cordon: false

# These two are made if the cluster has Prometheus Operator's resources.
podMonitor:
  enabled: true
  interval: 15s
  labels: {}
rules:
  enabled: true
  labels: {}

# Some runtimes' default forbids the bpf system call. Those need `Unconfined`.
seccompProfile:
  type: RuntimeDefault
resources:
  requests:
    cpu: 20m
    memory: 112Mi
  limits:
    memory: 384Mi
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
# It must stay on a node that a storm has had cordoned.
tolerations:
  - operator: Exists

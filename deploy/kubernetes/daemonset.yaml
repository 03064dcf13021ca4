# Made from deploy/helm by `cargo xtask manifests`. It needs a token for the metrics first:
#     kubectl -n kube-system create secret generic nvmelag-token --from-literal=token="$(openssl rand -hex 20)"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nvmelag
data:
  config.toml: |
    listen = "[::]:10420"
    listen_token_file = "/etc/nvmelag/token"

---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvmelag
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nvmelag
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nvmelag
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "10420"
        # A new configuration replaces the pods.
        checksum/config: f0dd17045124fe57ad5f2962dd865391648d97206595d706f6b15c6a0a0dece2
    spec:
      # The NICs are in the node's network namespace.
      hostNetwork: true
      # SPDK, and the jobs that have RDMA connections, are found among the node's processes.
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 30
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: nvmelag
          # Build deploy/Containerfile, and put its name in your registry here.
          image: nvmelag:0.2.0
          ports:
            - name: metrics
              containerPort: 10420
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # Some runtimes' default forbids the bpf system call. Those need `Unconfined`.
            seccompProfile: {"type":"RuntimeDefault"}
            # SELinux gives an ordinary container neither eBPF nor the node's folders.
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              # IPC_LOCK keeps the daemon in RAM, for when a storm stalls the node's own disk.
              # SYSLOG reads timeouts, resets and lost interrupts from the kernel's log.
              # Quarantine and nic_stall_timeout need NET_ADMIN.
              add: [BPF, PERFMON, IPC_LOCK, SYSLOG]
          resources: {"limits":{"memory":"384Mi"},"requests":{"cpu":"20m","memory":"112Mi"}}
          # It passes while the storm watchdog works, even if the tracer does not.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics, scheme: HTTP }
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics, scheme: HTTP }
            timeoutSeconds: 5
          volumeMounts:
            - { name: config, mountPath: /etc/nvmelag, readOnly: true }
            - { name: state, mountPath: /var/lib/nvmelag }
            - { name: runtime, mountPath: /run/nvmelag }
            - { name: cgroups, mountPath: /host/cgroup, readOnly: true }
            - { name: spdk, mountPath: /run/nvmelag-host/var/tmp, readOnly: true }
            - { name: pod-logs, mountPath: /var/log/pods, readOnly: true }
            - { name: container-logs, mountPath: /var/log/containers, readOnly: true }
      volumes:
        - name: config
          projected:
            defaultMode: 0400
            sources:
              - configMap: { name: nvmelag }
              - secret: { name: nvmelag-token }
        # The history, saved recordings, and what quarantines keep across a reboot. The kubelet makes this folder and
        # the next with mode 0755, and the daemon changes them to 0700.
        - name: state
          hostPath:
            path: /var/lib/nvmelag
            type: DirectoryOrCreate
        # The record of the quarantines in force must outlive the pod, so that the next one can restore
        # the NIC, and must need no disk. The node's /run is in memory.
        - name: runtime
          hostPath:
            path: /run/nvmelag
            type: DirectoryOrCreate
        # Each tenant's io.max. The pod's own /sys/fs/cgroup shows only the pod.
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        # Where an SPDK outside any container has its socket.
        - name: spdk
          hostPath:
            path: /var/tmp
            type: DirectoryOrCreate
        # The names of pods and containers are in the names of their logs. No log is opened.
        - name: pod-logs
          hostPath:
            path: /var/log/pods
            type: DirectoryOrCreate
        - name: container-logs
          hostPath:
            path: /var/log/containers
            type: DirectoryOrCreate

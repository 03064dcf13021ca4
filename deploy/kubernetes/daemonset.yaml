apiVersion: v1
kind: ConfigMap
metadata:
  name: nvmelag
data:
  config.toml: |
    # The pod shares the node's network, so this opens the port on the node. It is read-only.
    listen = "0.0.0.0:10420"
    # Times every request, but its stages only now and then and in trouble, at a third of the cost.
    trace.detail = "auto"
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
    spec:
      # The NICs are in the node's network namespace.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      # It must stay on a node that a storm has had cordoned.
      tolerations:
        - operator: Exists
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
            # Some runtimes' default forbids the bpf system call: see docs/deployment.md.
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # IPC_LOCK keeps the daemon in RAM, for when a storm stalls the node's own disk.
              # SYSLOG reads timeouts, resets and lost interrupts from the kernel's log.
              # Add NET_ADMIN for quarantine or nic_stall_timeout.
              add: [BPF, PERFMON, IPC_LOCK, SYSLOG]
          resources:
            requests:
              cpu: 20m
              memory: 112Mi
            limits:
              memory: 384Mi
          # It passes while the storm watchdog works, even if the tracer does not.
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 30
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
          volumeMounts:
            - { name: config, mountPath: /etc/nvmelag, readOnly: true }
            - { name: state, mountPath: /var/lib/nvmelag }
            - { name: runtime, mountPath: /run/nvmelag }
            - { name: cgroups, mountPath: /host/cgroup, readOnly: true }
            - { name: pod-logs, mountPath: /var/log/pods, readOnly: true }
            - { name: container-logs, mountPath: /var/log/containers, readOnly: true }
      volumes:
        - name: config
          configMap:
            name: nvmelag
        # Saved recordings, and what quarantines keep across a reboot. The kubelet makes this folder and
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
        # The names of pods and containers are in the names of their logs. No log is opened.
        - name: pod-logs
          hostPath:
            path: /var/log/pods
            type: DirectoryOrCreate
        - name: container-logs
          hostPath:
            path: /var/log/containers
            type: DirectoryOrCreate

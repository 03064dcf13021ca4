apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.port | quote }}
        # A new configuration replaces the pods.
        checksum/config: {{ include "nvmelag.config" . | sha256sum }}
    spec:
      # The NICs are in the node's network namespace.
      hostNetwork: true
      # SPDK, and the jobs that have RDMA connections, are found among the node's processes.
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: {{ .Values.cordon }}
      {{- if .Values.cordon }}
      serviceAccountName: {{ .Release.Name }}
      {{- end }}
      priorityClassName: {{ .Values.priorityClassName }}
      terminationGracePeriodSeconds: 30
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: nvmelag
          # Build deploy/Containerfile, and put its name in your registry here.
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          {{- if .Values.cordon }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # Some runtimes' default forbids the bpf system call. Those need `Unconfined`.
            seccompProfile: {{ toJson .Values.seccompProfile }}
            # SELinux gives an ordinary container neither eBPF nor the node's folders.
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              # IPC_LOCK keeps the daemon in RAM, for when a storm stalls the node's own disk.
              # SYSLOG reads timeouts, resets and lost interrupts from the kernel's log.
              # Quarantine and nic_stall_timeout need NET_ADMIN.
              add: [BPF, PERFMON, IPC_LOCK, SYSLOG{{ if .Values.netAdmin }}, NET_ADMIN{{ end }}{{ if .Values.ptrace }}, SYS_PTRACE{{ end }}]
          resources: {{ toJson .Values.resources }}
          {{- $scheme := ternary "HTTPS" "HTTP" (ne .Values.tls.existingSecret "") }}
          # It passes while the storm watchdog works, even if the tracer does not.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics, scheme: {{ $scheme }} }
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics, scheme: {{ $scheme }} }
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
              - configMap: { name: {{ .Release.Name }} }
              {{- if .Values.token.enabled }}
              - secret: { name: {{ include "nvmelag.tokenSecret" . }} }
              {{- end }}
              {{- with .Values.tls.existingSecret }}
              - secret: { name: {{ . }} }
              {{- end }}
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

{{- if and .Values.podMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- if .Values.token.enabled }}
      authorization:
        credentials: { name: {{ include "nvmelag.tokenSecret" . }}, key: token }
      {{- end }}
      {{- if .Values.tls.existingSecret }}
      scheme: https
      tlsConfig: {{ toJson .Values.tls.scrapeConfig }}
      {{- end }}
      # A node's series go on when its pod is replaced.
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance }
        - { action: labeldrop, regex: pod }
{{- end }}
{{- if and .Values.rules.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.rules.labels }}
spec:
  {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}

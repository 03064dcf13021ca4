apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  config.toml: |
    {{- include "nvmelag.config" . | nindent 4 }}
  {{- if .Values.cordon }}
  cordon: |
    {{- .Files.Get "files/cordon" | trim | nindent 4 }}
  {{- end }}

{{- define "nvmelag.tokenSecret" -}}
{{ .Values.token.existingSecret | default (printf "%s-token" .Release.Name) }}
{{- end }}

{{- define "nvmelag.config" -}}
listen = "[::]:{{ .Values.port }}"
{{- if .Values.token.enabled }}
listen_token_file = "/etc/nvmelag/token"
{{- end }}
{{- if .Values.tls.existingSecret }}
listen_cert_file = "/etc/nvmelag/tls.crt"
listen_key_file = "/etc/nvmelag/tls.key"
{{- end }}
{{- with .Values.config }}
{{ . }}
{{- end }}
{{- if .Values.cordon }}

# One bad NIC makes many victims, and only the source should be cordoned.
[[hook]]
command = ["sh", "/etc/nvmelag/cordon"]
events = ["storm_started"]
roles = ["source"]
{{- end }}
{{- end }}

{{- if and .Values.token.enabled (not .Values.token.existingSecret) }}
{{- $name := include "nvmelag.tokenSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- end }}

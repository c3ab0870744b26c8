{{- if not .Values.api.existingSecret }}
{{- $before := lookup "v1" "Secret" .Release.Namespace (include "undrift.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "undrift.metadata" . | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $before | quote }}
{{- end }}
{{- with include "undrift.config" . }}
---
# A Secret, since the address of a webhook is one.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "undrift.name" $ }}-config
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "undrift.labels" $ | nindent 4 }}
data:
  undrift.yaml: {{ . | b64enc | quote }}
{{- end }}

{{- if .Values.rbac.create }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "undrift.globalName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "undrift.labels" $ | nindent 4 }}
{{ include "undrift.rules" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "undrift.globalName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "undrift.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "undrift.globalName" $ }}
{{ include "undrift.subjects" $ }}
{{- end }}
{{- if .Values.api.clusterTokens }}
---
# To ask whose a token is, and what its holder may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "undrift.globalName" . }}:reviews
  labels:
    {{- include "undrift.labels" . | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "undrift.globalName" . }}:reviews
  labels:
    {{- include "undrift.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "undrift.globalName" . }}:reviews
{{ include "undrift.subjects" . }}
{{- end }}
---
# The Leases of the shards, and the one that lists the sessions that were signed out.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "undrift.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "undrift.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "undrift.name" . }}
{{ include "undrift.subjects" . }}
{{- end }}

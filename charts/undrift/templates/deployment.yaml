{{- $replicas := add .Values.shards .Values.standbys }}
{{- $claimed := hasKey .Values.data.volume "persistentVolumeClaim" }}
{{- if and $claimed (gt $replicas 1) }}
{{- fail "data.volume: replicas cannot share a persistentVolumeClaim; use `ephemeral`, or set shards to 1 and standbys to 0" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "undrift.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    {{- if $claimed }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "undrift.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "undrift.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "undrift.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "undrift.serviceAccount" . }}
      # After the grace period, providers are asked to stop, and state is saved.
      terminationGracePeriodSeconds: {{ add .Values.gracePeriodSeconds 60 }}
      # A Service named undrift would set UNDRIFT_* variables.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "undrift.selectorLabels" . | nindent 20 }}
      {{- end }}
      containers:
        - name: undrift
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --kubernetes
            - --listen=:9488
            - --data-dir=/var/lib/undrift
            - --log-format={{ .Values.logFormat }}
            - --mode={{ .Values.mode }}
            - --max-mode={{ .Values.maxMode }}
            - --interval={{ .Values.interval }}
            - --grace-period={{ int .Values.gracePeriodSeconds }}s
            - --shards={{ .Values.shards }}
            - --lease-name={{ include "undrift.name" . }}
            - --lease-namespace={{ .Release.Namespace }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.selector }}
            - {{ print "--selector=" . | quote }}
            {{- end }}
            {{- range .Values.stacks.passEnv }}
            - {{ print "--pass-env=" . | quote }}
            {{- end }}
            {{- range .Values.stacks.readable }}
            - {{ print "--readable=" . | quote }}
            {{- end }}
            {{- range .Values.stacks.allowedProviders }}
            - {{ print "--allow-provider=" . | quote }}
            {{- end }}
            {{- if .Values.stacks.allowProvisioners }}
            - --allow-provisioners
            {{- end }}
            {{- if .Values.stacks.ignoreSpecApprove }}
            - --ignore-spec-approve
            {{- end }}
            {{- with (.Values.history).retention }}
            - --history-retention={{ . }}
            {{- end }}
            {{- if include "undrift.config" . }}
            - --config=/etc/undrift/undrift.yaml
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: UNDRIFT_REPLICA
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: UNDRIFT_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: UNDRIFT_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.api.existingSecret | default (include "undrift.name" .) }}
                  key: token
            {{- with (.Values.history).existingSecret }}
            - name: UNDRIFT_HISTORY_URL
              valueFrom:
                secretKeyRef:
                  name: {{ quote . }}
                  key: url
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 9488}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ include "undrift.scheme" . | upper }}}
            periodSeconds: 5
            timeoutSeconds: 4
          # Patient, since a restart may cut an apply short.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ include "undrift.scheme" . | upper }}}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/undrift}
            - {name: tmp, mountPath: /tmp}
            {{- if include "undrift.config" . }}
            - {name: config, mountPath: /etc/undrift, readOnly: true}
            {{- end }}
            {{- if include "undrift.tlsSecret" . }}
            - {name: undrift-tls, mountPath: /var/run/secrets/undrift/tls, readOnly: true}
            {{- end }}
            {{- if .Values.api.authSecret }}
            - {name: undrift-auth, mountPath: /var/run/secrets/undrift/auth, readOnly: true}
            {{- end }}
            {{- if (.Values.cloudEvents).tokenSecret }}
            - {name: undrift-cloud-events, mountPath: /var/run/secrets/undrift/cloud-events, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          {{- .Values.data.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        - {name: tmp, emptyDir: {}}
        {{- if include "undrift.config" . }}
        - name: config
          secret:
            secretName: {{ include "undrift.name" . }}-config
        {{- end }}
        {{- with include "undrift.tlsSecret" . }}
        - name: undrift-tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.api.authSecret }}
        - name: undrift-auth
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with (.Values.cloudEvents).tokenSecret }}
        - name: undrift-cloud-events
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

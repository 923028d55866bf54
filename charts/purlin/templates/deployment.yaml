apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "purlin.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # No surge: an upgrade must not need a node that only Purlin could provide.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "purlin.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "purlin.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | quote }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      hostNetwork: {{ .Values.hostNetwork }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      # The Service named purlin would set PURLIN_* variables, which are the controller's flags.
      enableServiceLinks: false
      {{- range $field, $value := dict "dnsConfig" .Values.dnsConfig "imagePullSecrets" .Values.imagePullSecrets "nodeSelector" .Values.nodeSelector "securityContext" .Values.podSecurityContext "volumes" .Values.extraVolumes }}
      {{- with $value }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      tolerations:
        {{- include "purlin.tolerations" . | nindent 8 }}
      affinity:
        {{- include "purlin.affinity" . | nindent 8 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "purlin.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: controller
          image: {{ include "purlin.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            {{- range $name, $value := .Values.flags }}
            {{- /* Helm reads each number of a values file as a float, which it would print as 1e+06. */}}
            - {{ printf "--%s=%v" $name (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
          env:
            {{- include "purlin.env" . | trim | nindent 12 }}
          {{- range $field, $value := dict "resources" .Values.resources "securityContext" .Values.securityContext "volumeMounts" .Values.extraVolumeMounts }}
          {{- with $value }}
          {{ $field }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
            - {name: health, containerPort: {{ .Values.ports.health }}}
            {{- if include "purlin.webhookEnabled" . }}
            - {name: webhook, containerPort: {{ .Values.ports.webhook }}}
            {{- end }}
            {{- if .Values.ui.expose }}
            - {name: ui, containerPort: {{ .Values.ports.ui }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10

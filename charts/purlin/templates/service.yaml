apiVersion: v1
kind: Service
metadata:
  {{- include "purlin.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "purlin.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if include "purlin.webhookEnabled" . }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
    {{- if .Values.ui.expose }}
    - {name: ui, port: 8082, targetPort: ui}
    {{- end }}

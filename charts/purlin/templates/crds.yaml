{{- /* Templates, not crds/, so that they upgrade. Deleting them would delete every NodeClaim, and so every node. */}}
{{- if .Values.crds.install }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ merge (dict "metadata" (dict "annotations" (deepCopy $keep))) ($.Files.Get $path | fromYaml) | toYaml }}
{{- end }}
{{- end }}

{{- /* Helm never upgrades what is in crds/, and deleting the CRD would delete every job. */}}
{{- $crd := .Files.Get "crd.yaml" | fromYaml }}
{{- $_ := merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) }}
{{- toYaml $crd }}

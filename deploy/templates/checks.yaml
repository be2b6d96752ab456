{{- /* These refuse before anything is made. `helm template` sees no cluster, and passes them. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
  {{- range (lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" "").items }}
    {{- range .webhooks }}
      {{- if eq .name "validator.pytorchjob.training-operator.kubeflow.org" }}
        {{- fail "Kubeflow's Training Operator serves PyTorchJobs in this cluster; `tutti install` prints the commands that stop it" }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- range .Values.watchNamespaces }}
    {{- if and (ne . $.Release.Namespace) (not (lookup "v1" "Namespace" "" .)) }}
      {{- fail (printf "watchNamespaces: there is no namespace %s; create it first" .) }}
    {{- end }}
  {{- end }}
  {{- if and .Values.monitoring (not (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1")) }}
    {{- fail "monitoring: the cluster has no ServiceMonitor kind; install the Prometheus Operator, or leave it off" }}
  {{- end }}
{{- end }}

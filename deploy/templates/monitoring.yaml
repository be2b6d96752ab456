apiVersion: v1
kind: Service
metadata:
  name: tutti-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
    {{- if .Values.secureMetrics }}
    prometheus.io/scheme: https
    {{- end }}
spec:
  selector: {app.kubernetes.io/name: tutti-operator}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.secureMetrics }}
---
# Bind this to Prometheus' account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tutti-metrics-reader
  labels: {app.kubernetes.io/name: tutti-operator}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
{{- if .Values.monitoring }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tutti-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tutti-operator}
  endpoints:
    - port: metrics
      {{- if .Values.secureMetrics }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The operator signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tutti-operator
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tutti-operator}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}

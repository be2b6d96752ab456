# The image that `tutti image` built. It is pulled only if absent, so give a new build a new tag, or use its digest.
image: localhost/tutti:latest
pullSecrets: []
nodeSelector: {}
# One copy acts, and the others stand by.
replicas: 2
# The operator serves these namespaces, and has rights only there. None means all.
watchNamespaces: []
# volcano, or the name of a scheduler with the coscheduling plugin, gives each job a PodGroup.
gangScheduler: ""
# How long a node may be marked unreachable before its replicas are given up.
lostNodeTimeout: 30s
# Serve /metrics over TLS, to accounts that have the ClusterRole tutti-metrics-reader.
secureMetrics: false
# Add a ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
monitoring: false

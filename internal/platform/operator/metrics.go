package operator

import (
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// The counters have the names of Kubeflow's, so that dashboards and alerts keep working.
var (
	jobsCreated   = jobCounter("created", "PyTorchJobs that were seen for the first time.")
	jobsDeleted   = jobCounter("deleted", "PyTorchJobs that were deleted.")
	jobsSucceeded = jobCounter("successful", "PyTorchJobs that succeeded.")
	jobsFailed    = jobCounter("failed", "PyTorchJobs that failed, for any reason.")
	jobsRestarted = jobCounter("restarted", "Incidents after which a PyTorchJob restarted some or all of its replicas.")
)

func jobCounter(event, help string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "training_operator_jobs_" + event + "_total", Help: help,
		ConstLabels: prometheus.Labels{"framework": "pytorch"},
	}, []string{"job_namespace"})
	metrics.Registry.MustRegister(counter)
	return counter
}

var restartsByCause = prometheus.NewCounterVec(prometheus.CounterOpts{
	Name: "tutti_job_restarts_total", Help: "Incidents after which a PyTorchJob restarted, by their first cause.",
}, []string{"job_namespace", "cause"})

func init() { metrics.Registry.MustRegister(restartsByCause) }

// expectRestarts starts the usual causes' series at 0, since Prometheus sees no increase in a series' first value.
func expectRestarts(namespace string) {
	for _, cause := range []string{"Error", "OOMKilled", "Stalled", "Deleted", "NodeLost"} {
		restartsByCause.WithLabelValues(namespace, cause)
	}
}

package operator

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/k8s/kueue"
)

// gauge has one label besides the namespace.
func gauge(name, label, help string) *prometheus.Desc {
	return prometheus.NewDesc("tutti_"+name, help, []string{"job_namespace", label}, nil)
}

var (
	jobsByState   = gauge("jobs", "state", "PyTorchJobs in each state.")
	jobsBlocked   = gauge("jobs_blocked", "reason", "PyTorchJobs that cannot start.")
	gpusHeld      = gauge("gpus_held", "state", "GPUs that scheduled pods hold, by the state of their PyTorchJob.")
	longestQueued = gauge("longest_queued_seconds", "queue", "How long the oldest waiting PyTorchJob has been queued.")
)

// stateQueued is a suspended job that Kueue is to start.
const stateQueued = "Queued"

type series struct {
	gauge            *prometheus.Desc
	namespace, label string
}

// gauges are worked out from the cache at each scrape, so that none can drift or outlive its job.
type gauges struct {
	// leading ends when this copy stops being the leader.
	leading context.Context
	cache   client.Reader
}

func (c *controller) publishGauges(ctx context.Context) error {
	return metrics.Registry.Register(gauges{ctx, c.cache})
}

// Describe sends nothing, which lets one process run several operators.
func (gauges) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (g gauges) Collect(to chan<- prometheus.Metric) {
	if g.leading.Err() != nil {
		return
	}
	var jobs storedJobList
	var pods corev1.PodList
	if err := errors.Join(g.cache.List(g.leading, &jobs), g.cache.List(g.leading, &pods)); err != nil {
		to <- prometheus.NewInvalidMetric(jobsByState, err)
		return
	}
	for s, value := range measure(jobs.Items, pods.Items, time.Now()) {
		to <- prometheus.MustNewConstMetric(s.gauge, prometheus.GaugeValue, value, s.namespace, s.label)
	}
}

func measure(jobs []storedJob, pods []corev1.Pod, now time.Time) map[series]float64 {
	values := map[series]float64{}
	byUID := make(map[types.UID]*v1.PyTorchJob, len(jobs))
	for i := range jobs {
		job := &jobs[i].PyTorchJob
		byUID[job.UID] = job
		state := stateOf(job)
		values[series{jobsByState, job.Namespace, state}]++
		if blocked := job.Status.Condition(v1.JobBlocked); blocked != nil {
			values[series{jobsBlocked, job.Namespace, blocked.Reason}]++
		}
		if state == stateQueued {
			queue := series{longestQueued, job.Namespace, job.Labels[kueue.LabelQueue]}
			values[queue] = max(values[queue], now.Sub(job.Status.Gang.Since.Time).Seconds())
		}
	}
	for i := range pods {
		pod := &pods[i]
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil || byUID[owner.UID] == nil || pod.Spec.NodeName == "" || ended(pod) {
			continue
		}
		job := byUID[owner.UID]
		values[series{gpusHeld, job.Namespace, stateOf(job)}] += float64(gpusOf(job, pod))
	}
	return values
}

func stateOf(job *v1.PyTorchJob) string {
	switch status := &job.Status; {
	case status.Is(v1.JobSucceeded):
		return string(v1.StageSucceeded)
	case status.Is(v1.JobFailed):
		return string(v1.StageFailed)
	case status.Gang == nil:
		return string(v1.StageStarting)
	case status.Gang.Stage == v1.StageSuspended && job.Labels[kueue.LabelQueue] != "":
		return stateQueued
	default:
		return string(status.Gang.Stage)
	}
}

// gpusOf reads the template, because cached pods have no containers.
func gpusOf(job *v1.PyTorchJob, pod *corev1.Pod) (count int) {
	for role, spec := range job.Spec.PyTorchReplicaSpecs {
		if spec != nil && strings.EqualFold(string(role), pod.Labels[v1.LabelReplicaType]) {
			for i := range spec.Template.Spec.Containers {
				count += kubejob.GPUs(&spec.Template.Spec.Containers[i])
			}
		}
	}
	return count
}

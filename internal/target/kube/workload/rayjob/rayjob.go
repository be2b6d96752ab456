// Package rayjob is the adapter of KubeRay's RayJobs, each with a Ray cluster that lasts as long as the job.
package rayjob

import (
	"cmp"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target/kube/workload"
)

var rayJobKind = schema.GroupVersionKind{Group: "ray.io", Version: "v1", Kind: "RayJob"}

const (
	// annotationSpec says what to run, which a RayJob's pod templates do not: they start Ray.
	annotationSpec = "tutti.dev/job"

	labelPart     = "tutti.dev/part"
	partHead      = "ray-head"
	partWorker    = "ray-worker"
	partSubmitter = "ray-submitter"
)

// Kind is the adapter.
type Kind struct{}

// Info implements workload.Kind.
func (Kind) Info() workload.Info {
	return workload.Info{
		GroupVersionKind: rayJobKind,
		Name:             "rayjob",
		Resource:         "rayjobs",
		Target:           "ray",
		SuspendField:     []string{"spec", "suspend"},
		PodLabel:         v1.LabelJobName,
		KueueFramework:   "ray.io/rayjob",
		Install: "It comes with KubeRay. Without that, give the address of a running Ray cluster with --address or " +
			"RAY_ADDRESS, or use --on k8s",
		Relayed:        true,
		DashboardPorts: []int32{dashboardPort, metricsPort},
		NeedsRay:       true,
	}
}

// Read implements workload.Kind.
func (k Kind) Read(object *unstructured.Unstructured, _ workload.Finder) (*workload.Job, error) {
	spec := new(v1.PyTorchJob)
	if err := workload.Convert(object.Object["metadata"], &spec.ObjectMeta); err != nil {
		return nil, err
	}
	err := json.Unmarshal([]byte(spec.Annotations[annotationSpec]), &spec.Spec)
	if err != nil || len(workload.Templates(spec)) == 0 {
		return nil, fmt.Errorf("that is a RayJob which tutti did not start, so %w", workload.ErrNotARun)
	}
	delete(spec.Annotations, annotationSpec)
	spec.Spec.RunPolicy.Suspend = new(k.Info().IsSuspended(object))
	return &workload.Job{Kind: k, Object: object, Spec: spec, Replicas: workload.ReplicaNames(spec)}, nil
}

// Observe implements workload.Kind.
func (Kind) Observe(j *workload.Job, pods []corev1.Pod) workload.State {
	var status struct {
		Deployment string      `json:"jobDeploymentStatus"`
		Job        string      `json:"jobStatus"`
		Reason     string      `json:"reason"`
		Message    string      `json:"message"`
		Ended      metav1.Time `json:"endTime"`
	}
	_ = workload.Convert(j.Object.Object["status"], &status)

	s := sortPods(pods)
	s.Ended = status.Ended.Time
	s.Restarts = s.ContainerRestarts()
	switch {
	case status.Deployment == "Complete" && status.Job == "SUCCEEDED":
		s.Phase = workload.Succeeded
	case status.Deployment == "Complete" || status.Deployment == "Failed" || status.Deployment == "ValidationFailed":
		s.Phase = workload.Failed
		s.Failure = run.Failure{
			Reason:  cmp.Or(status.Reason, status.Job),
			Message: fmt.Sprintf("%.300s", status.Message),
		}
	case len(s.Pods) > 0 && workload.HasBegun(&s.Pods[0].Pod):
		s.Phase = workload.Running
	case status.Deployment != "":
		s.Phase = workload.Starting
	}
	// Any worker may have any replica.
	s.Replicas = make([]*corev1.Pod, len(j.Replicas))
	rank := 0
	for i := range s.Nodes {
		if s.Nodes[i].Labels[labelPart] == partWorker && rank < len(s.Replicas) && !s.Finished() {
			s.Replicas[rank] = &s.Nodes[i]
			rank++
		}
	}
	return s
}

// sortPods lets the submitter stand for the job, since its log is the driver's, which has all ranks' output. It is
// known by the id of its Ray job, like the driver's copy of that output.
func sortPods(pods []corev1.Pod) workload.State {
	var s workload.State
	for _, pod := range pods {
		if pod.Labels[labelPart] != partSubmitter {
			s.Nodes = append(s.Nodes, pod)
			continue
		}
		if id := podspec.Variable(podspec.Main(&pod.Spec), "RAY_JOB_SUBMISSION_ID"); id != nil {
			pod.UID = types.UID(id.Value)
		}
		// A submitter that is tried again prints the whole log again.
		if len(s.Pods) == 0 || s.Pods[0].CreationTimestamp.Before(&pod.CreationTimestamp) {
			s.Pods = []workload.Pod{{Pod: pod, Replica: pod.Name}}
		}
	}
	return s
}

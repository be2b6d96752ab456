package jobset

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	jobsetv1 "sigs.k8s.io/jobset/api/jobset/v1alpha2"
)

var jobSetKind = jobsetv1.GroupVersion.WithKind("JobSet")

// Labels that the controllers of JobSets and Jobs put on pods.
const (
	LabelName        = jobsetv1.JobSetNameKey
	labelUID         = jobsetv1.JobSetUIDKey
	labelAttempt     = "jobset.sigs.k8s.io/restart-attempt"
	labelGroup       = jobsetv1.ReplicatedJobNameKey
	labelJobIndex    = jobsetv1.JobIndexKey
	labelGlobalIndex = jobsetv1.JobGlobalIndexKey
	labelPodIndex    = batchv1.JobCompletionIndexAnnotation
)

// jobSet has the fields of JobSet 0.12, with that module's types for the policies that tutti reads or writes. Those
// that it only passes on are untyped, so that a later release's fields in them are accepted. The module's own JobSet
// will not do: its ReplicatedJob cannot tell replicas: 0 from the default of 1, and it always writes a status.
type jobSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
	Status            any  `json:"status,omitempty"`
}

// Spec is also the template in a Kubeflow Trainer runtime.
type Spec struct {
	ReplicatedJobs          []ReplicatedJob         `json:"replicatedJobs"`
	Network                 *jobsetv1.Network       `json:"network,omitempty"`
	FailurePolicy           *jobsetv1.FailurePolicy `json:"failurePolicy,omitempty"`
	Suspend                 *bool                   `json:"suspend,omitempty"`
	TTLSecondsAfterFinished *int32                  `json:"ttlSecondsAfterFinished,omitempty"`
	SuccessPolicy           any                     `json:"successPolicy,omitempty"`
	StartupPolicy           any                     `json:"startupPolicy,omitempty"`
	Coordinator             any                     `json:"coordinator,omitempty"`
	ManagedBy               string                  `json:"managedBy,omitempty"`
	VolumeClaimPolicies     []any                   `json:"volumeClaimPolicies,omitempty"`
}

// ReplicatedJob is a group of like Jobs.
type ReplicatedJob struct {
	Name      string                  `json:"name"`
	Replicas  *int32                  `json:"replicas,omitempty"`
	Template  batchv1.JobTemplateSpec `json:"template"`
	GroupName string                  `json:"groupName,omitempty"`
	DependsOn []any                   `json:"dependsOn,omitempty"`
}

// Pod points to the template of the group's pods.
func (r *ReplicatedJob) Pod() *corev1.PodTemplateSpec { return &r.Template.Spec.Template }

func (r *ReplicatedJob) jobs() int       { return int(ptr.Deref(r.Replicas, 1)) }
func (r *ReplicatedJob) podsPerJob() int { return int(ptr.Deref(r.Template.Spec.Parallelism, 1)) }
func (r *ReplicatedJob) pods() int       { return r.jobs() * r.podsPerJob() }

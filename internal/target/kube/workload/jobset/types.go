package jobset

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

var jobSetKind = schema.GroupVersionKind{Group: "jobset.x-k8s.io", Version: "v1alpha2", Kind: "JobSet"}

// Labels that the controllers of JobSets and Jobs put on pods.
const (
	LabelName        = "jobset.sigs.k8s.io/jobset-name"
	labelUID         = "jobset.sigs.k8s.io/jobset-uid"
	labelAttempt     = "jobset.sigs.k8s.io/restart-attempt"
	labelGroup       = "jobset.sigs.k8s.io/replicatedjob-name"
	labelJobIndex    = "jobset.sigs.k8s.io/job-index"
	labelGlobalIndex = "jobset.sigs.k8s.io/job-global-index"
	labelPodIndex    = batchv1.JobCompletionIndexAnnotation
)

// jobSet has the fields of JobSet 0.12. Those that tutti only passes on are untyped.
type jobSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
	Status            any  `json:"status,omitempty"`
}

// Spec is also the template in a Kubeflow Trainer runtime.
type Spec struct {
	ReplicatedJobs          []ReplicatedJob `json:"replicatedJobs"`
	Network                 *network        `json:"network,omitempty"`
	FailurePolicy           *failurePolicy  `json:"failurePolicy,omitempty"`
	Suspend                 *bool           `json:"suspend,omitempty"`
	TTLSecondsAfterFinished *int32          `json:"ttlSecondsAfterFinished,omitempty"`
	SuccessPolicy           any             `json:"successPolicy,omitempty"`
	StartupPolicy           any             `json:"startupPolicy,omitempty"`
	Coordinator             any             `json:"coordinator,omitempty"`
	ManagedBy               string          `json:"managedBy,omitempty"`
	VolumeClaimPolicies     []any           `json:"volumeClaimPolicies,omitempty"`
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

type network struct {
	Subdomain                string `json:"subdomain,omitempty"`
	EnableDNSHostnames       *bool  `json:"enableDNSHostnames,omitempty"`
	PublishNotReadyAddresses *bool  `json:"publishNotReadyAddresses,omitempty"`
}

type failurePolicy struct {
	MaxRestarts     int32         `json:"maxRestarts,omitempty"`
	RestartStrategy string        `json:"restartStrategy,omitempty"`
	Rules           []failureRule `json:"rules,omitempty"`
}

type failureRule struct {
	Name            string   `json:"name"`
	Action          string   `json:"action"`
	Reasons         []string `json:"onJobFailureReasons,omitempty"`
	MessagePatterns []string `json:"onJobFailureMessagePatterns,omitempty"`
	Targets         []string `json:"targetReplicatedJobs,omitempty"`
}

package v1

import (
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PyTorchJob runs one distributed PyTorch program as a set of pods.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.pytorchReplicaSpecs.Worker.replicas,statuspath=.status.replicaStatuses.Worker.active,selectorpath=.status.replicaStatuses.Worker.selector
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.conditions[-1:].type`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Restarts,type=integer,JSONPath=`.status.gang.restarts`,priority=1
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[-1:].message`,priority=1
type PyTorchJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   PyTorchJobSpec `json:"spec"`
	Status JobStatus      `json:"status,omitzero"`
}

// PyTorchJobList is a list of jobs.
//
// +kubebuilder:object:root=true
type PyTorchJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PyTorchJob `json:"items"`
}

// PyTorchJobSpec says what to run. Defaults are applied on reading and never stored, as Kueue requires.
//
// +kubebuilder:validation:XValidation:rule="!has(self.elasticPolicy) || 'Worker' in self.pytorchReplicaSpecs",fieldPath=".elasticPolicy",message="needs a Worker in pytorchReplicaSpecs"
// +kubebuilder:validation:XValidation:rule="!has(self.nprocPerNode) || !has(self.elasticPolicy) || !has(self.elasticPolicy.nProcPerNode)",fieldPath=".elasticPolicy.nProcPerNode",message="set only spec.nprocPerNode"
type PyTorchJobSpec struct {
	// RunPolicy is always written, because the Python SDK cannot read a job without it.
	// +optional
	// +kubebuilder:default={}
	RunPolicy RunPolicy `json:"runPolicy"`
	// ElasticPolicy lets the number of Workers change while the job runs.
	ElasticPolicy *ElasticPolicy `json:"elasticPolicy,omitempty"`
	// PyTorchReplicaSpecs holds a Master, Workers or both.
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=8
	// +kubebuilder:validation:XValidation:rule="self.all(role, role in ['Master', 'Worker'])",message="the only roles are Master and Worker"
	// +kubebuilder:validation:XValidation:rule="self[?'Master'].?replicas.orValue(1) == 1",message="Master.replicas must be 1"
	PyTorchReplicaSpecs map[ReplicaType]*ReplicaSpec `json:"pytorchReplicaSpecs"`
	// NprocPerNode is a positive integer, "auto" (the default), "cpu", "gpu" or "xpu".
	// +kubebuilder:validation:Pattern=`^(auto|cpu|gpu|xpu|[1-9][0-9]{0,5})$`
	NprocPerNode *string `json:"nprocPerNode,omitempty"`
}

// ReplicaType is a role in a job.
type ReplicaType string

// The roles.
const (
	Master ReplicaType = "Master"
	Worker ReplicaType = "Worker"
)

// ReplicaSpec describes the replicas of one role.
type ReplicaSpec struct {
	// Replicas defaults to 1, and is 1 for the Master.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100000
	Replicas *int32                 `json:"replicas,omitempty"`
	Template corev1.PodTemplateSpec `json:"template"`
	// RestartPolicy defaults to OnFailure, and overrides the template's.
	RestartPolicy RestartPolicy `json:"restartPolicy,omitempty"`
}

// RestartPolicy says what a replica's failure leads to.
//
// +kubebuilder:validation:Enum="";Always;OnFailure;Never;ExitCode
type RestartPolicy string

// The restart policies. ExitCode restarts after a signal (128 and above), and fails the job otherwise.
const (
	RestartAlways    RestartPolicy = "Always"
	RestartOnFailure RestartPolicy = "OnFailure"
	RestartNever     RestartPolicy = "Never"
	RestartExitCode  RestartPolicy = "ExitCode"
)

// RunPolicy governs the job as a whole.
//
// +kubebuilder:validation:XValidation:rule="(self.?managedBy.orValue('unset') == 'kueue.x-k8s.io/multikueue') == (oldSelf.?managedBy.orValue('unset') == 'kueue.x-k8s.io/multikueue')",fieldPath=".managedBy",message="is immutable"
type RunPolicy struct {
	// CleanPodPolicy says which pods to delete at the end. The default, None, stops them and keeps their logs.
	CleanPodPolicy *CleanPodPolicy `json:"cleanPodPolicy,omitempty"`
	// TTLSecondsAfterFinished deletes the job that long after its end. The default is never.
	// +kubebuilder:validation:Minimum=0
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
	// ActiveDeadlineSeconds fails the job that long after it started or last resumed.
	// +kubebuilder:validation:Minimum=0
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`
	// BackoffLimit is the number of restarts that failures may cause. Evictions do not count.
	// The default is no limit.
	// +kubebuilder:validation:Minimum=0
	BackoffLimit     *int32            `json:"backoffLimit,omitempty"`
	SchedulingPolicy *SchedulingPolicy `json:"schedulingPolicy,omitempty"`
	// Suspend removes the job's pods until it is false again.
	// +kubebuilder:default=false
	Suspend *bool `json:"suspend,omitempty"`
	// ManagedBy is ManagedByOperator (the default) or ManagedByMultiKueue. It is immutable.
	// +kubebuilder:validation:Enum="kubeflow.org/training-operator";"kueue.x-k8s.io/multikueue"
	ManagedBy *string `json:"managedBy,omitempty"`
}

// CleanPodPolicy says which pods of a finished job to delete.
//
// +kubebuilder:validation:Enum=None;Running;All
type CleanPodPolicy string

// The clean-up policies.
const (
	CleanNone    CleanPodPolicy = "None"
	CleanRunning CleanPodPolicy = "Running"
	CleanAll     CleanPodPolicy = "All"
)

// SchedulingPolicy fills in the job's PodGroup when a gang scheduler is in use.
type SchedulingPolicy struct {
	// MinAvailable defaults to the number of replicas.
	// +kubebuilder:validation:Minimum=0
	MinAvailable *int32 `json:"minAvailable,omitempty"`
	// Queue is Volcano's queue. It is immutable.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	Queue string `json:"queue,omitempty"`
	// MinResources defaults to the requests of MinAvailable pods.
	MinResources  *corev1.ResourceList `json:"minResources,omitempty"`
	PriorityClass string               `json:"priorityClass,omitempty"`
	// +kubebuilder:validation:Minimum=0
	ScheduleTimeoutSeconds *int32 `json:"scheduleTimeoutSeconds,omitempty"`
}

// ElasticPolicy configures torchrun's dynamic rendezvous.
//
// +kubebuilder:validation:XValidation:rule="!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",fieldPath=".minReplicas",message="must not exceed maxReplicas"
type ElasticPolicy struct {
	// MinReplicas and MaxReplicas default to each other, and then to the number of Workers.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100000
	MinReplicas *int32 `json:"minReplicas,omitempty"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100000
	MaxReplicas *int32 `json:"maxReplicas,omitempty"`
	// RDZVBackend defaults to c10d.
	RDZVBackend *RDZVBackend `json:"rdzvBackend,omitempty"`
	// RDZVPort defaults to the Worker's job port.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	RDZVPort *int32 `json:"rdzvPort,omitempty"`
	// RDZVHost defaults to worker 0.
	RDZVHost *string `json:"rdzvHost,omitempty"`
	// RDZVID defaults to a value that is new for each job and attempt.
	RDZVID     *string    `json:"rdzvId,omitempty"`
	RDZVConf   []RDZVConf `json:"rdzvConf,omitempty"`
	Standalone *bool      `json:"standalone,omitempty"`
	// NProcPerNode is the older form of PyTorchJobSpec.NprocPerNode; only one may be set.
	// +kubebuilder:validation:Minimum=1
	NProcPerNode *int32 `json:"nProcPerNode,omitempty"`
	// MaxRestarts is torchrun's own budget, apart from RunPolicy.BackoffLimit.
	// +kubebuilder:validation:Minimum=0
	MaxRestarts *int32 `json:"maxRestarts,omitempty"`
	// Metrics, when given, drive a HorizontalPodAutoscaler that the job owns.
	Metrics []autoscalingv2.MetricSpec `json:"metrics,omitempty"`
}

// RDZVBackend is a rendezvous backend of torchrun.
//
// +kubebuilder:validation:Enum=c10d;etcd;etcd-v2
type RDZVBackend string

// The rendezvous backends.
const (
	BackendC10D   RDZVBackend = "c10d"
	BackendETCD   RDZVBackend = "etcd"
	BackendETCDV2 RDZVBackend = "etcd-v2"
)

// RDZVConf is one setting of the rendezvous backend.
type RDZVConf struct {
	Key   string `json:"key,omitempty"`
	Value string `json:"value,omitempty"`
}

package v1

import (
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PyTorchJob runs one distributed PyTorch program as a set of pods.
type PyTorchJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   PyTorchJobSpec `json:"spec"`
	Status JobStatus      `json:"status,omitzero"`
}

// PyTorchJobList is a list of jobs.
type PyTorchJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PyTorchJob `json:"items"`
}

// PyTorchJobSpec says what to run. Defaults are applied on reading and never stored, as Kueue requires.
type PyTorchJobSpec struct {
	// RunPolicy is always written, because the Python SDK cannot read a job without it.
	RunPolicy RunPolicy `json:"runPolicy"`
	// ElasticPolicy lets the number of Workers change while the job runs.
	ElasticPolicy *ElasticPolicy `json:"elasticPolicy,omitempty"`
	// PyTorchReplicaSpecs holds a Master, Workers or both.
	PyTorchReplicaSpecs map[ReplicaType]*ReplicaSpec `json:"pytorchReplicaSpecs"`
	// NprocPerNode is a positive integer, "auto" (the default), "cpu" or "gpu".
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
	Replicas *int32                 `json:"replicas,omitempty"`
	Template corev1.PodTemplateSpec `json:"template"`
	// RestartPolicy defaults to OnFailure, and overrides the template's.
	RestartPolicy RestartPolicy `json:"restartPolicy,omitempty"`
}

// RestartPolicy says what a replica's failure leads to.
type RestartPolicy string

// The restart policies. ExitCode restarts after a signal (128 and above), and fails the job otherwise.
const (
	RestartAlways    RestartPolicy = "Always"
	RestartOnFailure RestartPolicy = "OnFailure"
	RestartNever     RestartPolicy = "Never"
	RestartExitCode  RestartPolicy = "ExitCode"
)

// RunPolicy governs the job as a whole.
type RunPolicy struct {
	// CleanPodPolicy says which pods to delete at the end. The default is None.
	CleanPodPolicy *CleanPodPolicy `json:"cleanPodPolicy,omitempty"`
	// TTLSecondsAfterFinished deletes the job that long after its end. The default is never.
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
	// ActiveDeadlineSeconds fails the job that long after it started or last resumed.
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`
	// BackoffLimit is the number of restarts that failures may cause. The default is no limit.
	BackoffLimit     *int32            `json:"backoffLimit,omitempty"`
	SchedulingPolicy *SchedulingPolicy `json:"schedulingPolicy,omitempty"`
	// Suspend removes the job's pods until it is false again.
	Suspend *bool `json:"suspend,omitempty"`
	// ManagedBy is ManagedByOperator (the default) or ManagedByMultiKueue. It is immutable.
	ManagedBy *string `json:"managedBy,omitempty"`
}

// CleanPodPolicy says which pods of a finished job to delete.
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
	MinAvailable *int32 `json:"minAvailable,omitempty"`
	// Queue is Volcano's queue. It is immutable.
	Queue string `json:"queue,omitempty"`
	// MinResources defaults to the requests of MinAvailable pods.
	MinResources           *corev1.ResourceList `json:"minResources,omitempty"`
	PriorityClass          string               `json:"priorityClass,omitempty"`
	ScheduleTimeoutSeconds *int32               `json:"scheduleTimeoutSeconds,omitempty"`
}

// ElasticPolicy configures torchrun's dynamic rendezvous.
type ElasticPolicy struct {
	// MinReplicas and MaxReplicas default to each other, and then to the number of Workers.
	MinReplicas *int32 `json:"minReplicas,omitempty"`
	MaxReplicas *int32 `json:"maxReplicas,omitempty"`
	// RDZVBackend defaults to c10d.
	RDZVBackend *RDZVBackend `json:"rdzvBackend,omitempty"`
	// RDZVPort defaults to the Worker's job port.
	RDZVPort *int32 `json:"rdzvPort,omitempty"`
	// RDZVHost defaults to worker 0.
	RDZVHost *string `json:"rdzvHost,omitempty"`
	// RDZVID defaults to a value that is new for each job and attempt.
	RDZVID     *string    `json:"rdzvId,omitempty"`
	RDZVConf   []RDZVConf `json:"rdzvConf,omitempty"`
	Standalone *bool      `json:"standalone,omitempty"`
	// NProcPerNode is the older form of PyTorchJobSpec.NprocPerNode; only one may be set.
	NProcPerNode *int32 `json:"nProcPerNode,omitempty"`
	// MaxRestarts is torchrun's own budget, apart from RunPolicy.BackoffLimit.
	MaxRestarts *int32 `json:"maxRestarts,omitempty"`
	// Metrics, when given, drive a HorizontalPodAutoscaler that the job owns.
	Metrics []autoscalingv2.MetricSpec `json:"metrics,omitempty"`
}

// RDZVBackend is a rendezvous backend of torchrun.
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

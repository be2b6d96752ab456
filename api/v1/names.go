package v1

// Names that manifests, the Python SDK and Kueue rely on.
const (
	// ContainerName is the container whose exit decides a replica's outcome.
	ContainerName = "pytorch"
	// PortName names the port on which ranks meet; DefaultPort applies without it.
	PortName    = "pytorchjob-port"
	DefaultPort = 23456
	// ControllerName is the value of LabelOperatorName and the source of events.
	ControllerName = "pytorchjob-controller"
)

// Labels on a job's pods.
const (
	LabelOperatorName = "training.kubeflow.org/operator-name"
	LabelJobName      = "training.kubeflow.org/job-name"
	LabelReplicaType  = "training.kubeflow.org/replica-type"
	LabelReplicaIndex = "training.kubeflow.org/replica-index"
	LabelJobRole      = "training.kubeflow.org/job-role"
	// LabelAttempt holds the attempt that a pod belongs to, from 0.
	LabelAttempt = "tutti.dev/attempt"
)

// Variables that tutti adds to those of Kubeflow's operator.
const (
	// EnvAttempt numbers the job's attempts from 0. It only grows, so it can fence a straggler.
	EnvAttempt = "TUTTI_ATTEMPT"
	// EnvJobUID tells apart jobs that reuse a name.
	EnvJobUID = "TUTTI_JOB_UID"
)

// Annotations on a job. Durations are written as 90s, 5m or 1h30m.
const (
	// AnnotationRestartScope is "gang" (the default) or "replica", which restarts only the replica that failed.
	AnnotationRestartScope = "tutti.dev/restart-scope"
	// AnnotationSuccessPolicy is "leader" (the default) or "all", which needs every replica to exit 0.
	AnnotationSuccessPolicy = "tutti.dev/success-policy"
	// AnnotationFinishTimeout is how long the others may run on once the job has succeeded. The default is 30s.
	AnnotationFinishTimeout = "tutti.dev/finish-timeout"
	// AnnotationStartTimeout fails a job whose attempt has not started after this long. The default is no limit.
	AnnotationStartTimeout = "tutti.dev/start-timeout"
	// AnnotationStallTimeout treats this much silence from all replicas as a failure. The default is no limit.
	AnnotationStallTimeout = "tutti.dev/stall-timeout"
	// AnnotationWaitForMaster is "true" (the default) or "false", which starts Workers without waiting.
	AnnotationWaitForMaster = "tutti.dev/wait-for-master"
	// AnnotationServices is "shared" (the default) or "per-replica", which gives each replica a Service of its own.
	AnnotationServices = "tutti.dev/services"
)

// Values of RunPolicy.ManagedBy.
const (
	ManagedByOperator   = "kubeflow.org/training-operator"
	ManagedByMultiKueue = "kueue.x-k8s.io/multikueue"
)

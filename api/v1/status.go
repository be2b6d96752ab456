package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// JobStatus is what the operator reports.
type JobStatus struct {
	// Conditions has one entry per type. The last one is the job's current state.
	Conditions      []JobCondition                 `json:"conditions,omitempty"`
	ReplicaStatuses map[ReplicaType]*ReplicaStatus `json:"replicaStatuses,omitempty"`
	// StartTime is when the job started or last resumed.
	StartTime      *metav1.Time `json:"startTime,omitempty"`
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
	// LastReconcileTime is set when the job begins to wait for its PodGroup.
	LastReconcileTime *metav1.Time `json:"lastReconcileTime,omitempty"`
	// Gang holds the attempts, the restarts and the first replica to fail. It is absent under
	// Kubeflow's operator.
	Gang *GangStatus `json:"gang,omitempty"`
}

// JobConditionType names a condition.
type JobConditionType string

// The condition types.
const (
	JobCreated    JobConditionType = "Created"
	JobRunning    JobConditionType = "Running"
	JobRestarting JobConditionType = "Restarting"
	JobSuspended  JobConditionType = "Suspended"
	JobSucceeded  JobConditionType = "Succeeded"
	JobFailed     JobConditionType = "Failed"
	// JobBlocked says why a job cannot start. It is present only while true, and is tutti's own.
	JobBlocked JobConditionType = "Blocked"
)

// JobCondition is one aspect of a job's state.
type JobCondition struct {
	Type               JobConditionType       `json:"type"`
	Status             corev1.ConditionStatus `json:"status"`
	Reason             string                 `json:"reason,omitempty"`
	Message            string                 `json:"message,omitempty"`
	LastUpdateTime     metav1.Time            `json:"lastUpdateTime,omitzero"`
	LastTransitionTime metav1.Time            `json:"lastTransitionTime,omitzero"`
}

// ReplicaStatus counts the current pods of one role.
type ReplicaStatus struct {
	// Active counts running pods, those that are still stopping included.
	Active    int32 `json:"active,omitempty"`
	Succeeded int32 `json:"succeeded,omitempty"`
	Failed    int32 `json:"failed,omitempty"`
	// LabelSelector is never set; it exists so that stored jobs keep it.
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`
	// Selector matches the role's pods, for the scale subresource.
	Selector string `json:"selector,omitempty"`
}

// Stage is where a job is in its life.
type Stage string

// The stages. Succeeded and Failed are final.
const (
	// StageStarting lasts until enough replicas run for training to begin.
	StageStarting Stage = "Starting"
	StageRunning  Stage = "Running"
	// StageRestarting lasts from a failure until enough replicas run again.
	StageRestarting Stage = "Restarting"
	StageSuspended  Stage = "Suspended"
	// StageFinishing means that the job has succeeded and some replicas have yet to end.
	StageFinishing Stage = "Finishing"
	StageSucceeded Stage = "Succeeded"
	StageFailed    Stage = "Failed"
)

// GangStatus is all that has to be remembered between two decisions about a job. Its zero value is a new job.
type GangStatus struct {
	Stage Stage `json:"stage,omitempty"`
	// Since is when Stage was entered.
	Since metav1.MicroTime `json:"since,omitzero"`
	// Reason and Message explain Stage.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Attempt starts at 0, and grows whenever all replicas are replaced: by a restart, a resize or a suspension.
	Attempt int32 `json:"attempt"`
	// Restarts counts incidents of any cause.
	Restarts int32 `json:"restarts"`
	// Retries counts the incidents that spent backoffLimit.
	Retries int32 `json:"retries"`
	// Failure is the first replica to fail in the latest incident.
	Failure *ReplicaFailure `json:"failure,omitempty"`

	// ActiveSince is the origin of activeDeadlineSeconds.
	ActiveSince metav1.MicroTime `json:"activeSince,omitzero"`
	// NotBefore is the end of the latest back-off.
	NotBefore metav1.MicroTime `json:"notBefore,omitzero"`
	// Streak counts incidents in quick succession, and sets the length of the back-off.
	Streak int32 `json:"streak,omitempty"`
	// Size is the number of replicas at the latest decision, and Resized is when it last changed.
	Size    int32            `json:"size,omitempty"`
	Resized metav1.MicroTime `json:"resized,omitzero"`
	// Replacing identifies replicas of the current attempt that are being removed, and need no more counting.
	Replacing []string `json:"replacing,omitempty"`
	// Succeeded names the replicas of the current attempt that have done their work, so that their pods may go.
	Succeeded []string `json:"succeeded,omitempty"`
	// InPlace is the number of restarts within the current replicas that have been counted.
	InPlace int32 `json:"inPlace,omitempty"`
}

// ReplicaFailure says how a replica failed.
type ReplicaFailure struct {
	// Replica is its name, which is also its pod's.
	Replica string `json:"replica"`
	// Rank is its node rank.
	Rank    int32  `json:"rank"`
	Attempt int32  `json:"attempt"`
	Node    string `json:"node,omitempty"`
	// ExitCode is absent when the replica was lost without one.
	ExitCode *int32 `json:"exitCode,omitempty"`
	// Reason is one word, such as Error, OOMKilled, Evicted or Stalled.
	Reason string `json:"reason,omitempty"`
	// Message holds the tail of the replica's log, or the cluster's account of its loss.
	Message string      `json:"message,omitempty"`
	Time    metav1.Time `json:"time,omitzero"`
	// Disrupted means that the cause lay outside the job, so that backoffLimit was not spent.
	Disrupted bool `json:"disrupted,omitempty"`
}

// Condition returns the condition of the given type, or nil.
func (s *JobStatus) Condition(t JobConditionType) *JobCondition {
	for i := range s.Conditions {
		if s.Conditions[i].Type == t {
			return &s.Conditions[i]
		}
	}
	return nil
}

// Is reports whether the condition of the given type is true.
func (s *JobStatus) Is(t JobConditionType) bool {
	c := s.Condition(t)
	return c != nil && c.Status == corev1.ConditionTrue
}

// Finished reports whether the job has succeeded or failed.
func (s *JobStatus) Finished() bool { return s.Is(JobSucceeded) || s.Is(JobFailed) }

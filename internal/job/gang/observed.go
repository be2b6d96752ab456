package gang

import (
	"cmp"
	"time"
)

// Phase is the state of a replica's main process.
type Phase string

// The phases.
const (
	// Pending replicas exist, but their program has not begun.
	Pending   Phase = "Pending"
	Running   Phase = "Running"
	Succeeded Phase = "Succeeded"
	Failed    Phase = "Failed"
)

// Observed is what the caller sees of one replica that it has started and not yet removed.
// Name, Attempt and Phase are needed; ExitCode and FinishedAt should follow an exit; the rest is optional.
type Observed struct {
	Name    string
	Attempt int32
	Phase   Phase
	// ExitCode is 128 plus the signal's number after a signal, and nil when unknown.
	ExitCode   *int32
	FinishedAt time.Time
	// Disrupted marks a replica that is lost, or on its way out, for a reason outside the job, such as an eviction.
	// It counts as failed unless it has succeeded, but does not spend backoffLimit.
	Disrupted bool
	// Unreachable marks a replica whose machine no longer answers. It implies Disrupted.
	Unreachable bool
	// Permanent marks a failure that would only repeat, so that the job fails under any restart policy.
	Permanent bool
	// Lingering means that the main process has ended and something else, such as a sidecar, runs on.
	Lingering bool
	// ID tells apart successive replicas of one name and attempt. The default is Name.
	ID string
	// Node, Reason and Message are copied into the failure.
	Node, Reason, Message string
	// Restarts counts restarts in place, as a kubelet makes them. ExitCode and FinishedAt describe the latest.
	Restarts int32
	// LastOutput is when the replica started or last printed. While any is unknown, the job is not seen as stalled.
	LastOutput time.Time
}

// Alive reports whether the replica has, or may yet have, a running process.
func (o Observed) Alive() bool { return o.Phase == Pending || o.Phase == Running || o.Lingering }

func (o Observed) id() string { return cmp.Or(o.ID, o.Name) }

func (o Observed) disrupted() bool { return o.Disrupted || o.Unreachable }

// lost reports whether the replica began its work and will not complete it.
func (o Observed) lost() bool { return o.Phase == Failed || o.Phase == Running && o.disrupted() }

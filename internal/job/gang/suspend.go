package gang

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
)

func (d *decider) suspend() {
	// Members can also turn up later, from a start whose state was never stored.
	started := d.State.Stage != "" && d.State.Stage != v1.StageSuspended
	if started || len(d.members) > 0 {
		d.newAttempt()
	}
	if d.State.Stage != v1.StageSuspended {
		d.enter(v1.StageSuspended, "", "")
	}
}

// begin starts a new job or resumes a suspended one. Resuming restarts the deadline and keeps the retries spent.
func (d *decider) begin() {
	if d.State.Stage == v1.StageSuspended || d.State.ActiveSince.IsZero() {
		d.State.ActiveSince = stamp(d.now)
	}
	d.State.NotBefore, d.State.Streak = metav1.MicroTime{}, 0
	d.State.Size = int32(len(d.replicas))
	d.enter(v1.StageStarting, "", "")
}

package gang

import (
	"fmt"
	"time"

	v1 "tutti.dev/tutti/api/v1"
)

// resizeWindow is how long after an elastic job shrinks its survivors' failures are put down to that.
const resizeWindow = time.Minute

// followSize handles a change in the number of replicas. A static gang has the old size in its environment, so it
// starts again, at no cost. Other jobs just gain or lose replicas.
func (d *decider) followSize() {
	before, size := d.State.Size, int32(len(d.replicas))
	d.State.Size = size
	switch {
	case before == size || before == 0:
	case Static(d.job):
		d.newAttempt()
		d.enter(v1.StageRestarting, ReasonResized, fmt.Sprintf("its size changed from %d to %d replicas", before, size))
	case size < before && d.job.Spec.ElasticPolicy != nil:
		d.State.Resized = stamp(d.now)
	}
}

// justShrank reports whether a failure may come from torchrun spending its own restarts on the departed nodes.
func (d *decider) justShrank() bool {
	return !d.State.Resized.IsZero() && d.now.Sub(d.State.Resized.Time) < resizeWindow
}

package gang

import (
	"fmt"

	v1 "tutti.dev/tutti/api/v1"
)

// stalled returns a failure when no replica has printed for the stall timeout. It blames the one that fell silent
// first, since the others usually block on it.
func (d *decider) stalled() []failedReplica {
	if d.options.StallTimeout == 0 || d.State.Stage != v1.StageRunning {
		return nil
	}
	var quietest *failedReplica
	heard := d.State.Since.Time
	for _, r := range d.replicas {
		o := d.members[r.Name]
		if o.Phase != Running {
			continue
		}
		if o.LastOutput.IsZero() {
			return nil
		}
		heard = latest(heard, o.LastOutput)
		if quietest == nil || o.LastOutput.Before(quietest.LastOutput) {
			quietest = &failedReplica{replica: r, Observed: o}
		}
	}
	if quietest == nil || !d.reached(heard.Add(d.options.StallTimeout)) {
		return nil
	}
	quietest.ExitCode, quietest.FinishedAt, quietest.Reason = nil, d.now, "Stalled"
	quietest.Message = fmt.Sprintf("no replica printed anything for %s", d.options.StallTimeout)
	return []failedReplica{*quietest}
}

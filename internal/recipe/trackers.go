package recipe

import (
	"slices"
	"strings"
)

const noTracker = "trackers are not built yet; `tutti metrics` has the figures"

// Tracking says which trackers get the metrics.
type Tracking struct{}

// Packages lists the Python requirements of the trackers that are asked for.
func (t *Tracking) Packages() []string { return nil }

// trackerDraft holds the trackers' keys as they were written.
type trackerDraft struct{ trackers, reportTo []string }

func (d *draft) trackerKeys() []key {
	keys := []key{named("report_to", words(&d.reportTo)), named("trackers", words(&d.trackers))}
	for name := range strings.FieldsSeq("experiment run_name project logging_dir aim_repo aim_remote_server_ip aim_remote_server_port mlflow_tracking_uri mlflow_experiment") {
		keys = append(keys, named(name, word(new(string))))
	}
	return keys
}

func (d *draft) settleTrackers() {
	for _, key := range []string{"report_to", "trackers"} {
		if e, ok := d.given[key]; ok && !isOff(e.value) {
			names := map[string][]string{"report_to": d.reportTo, "trackers": d.trackers}[key]
			if !slices.Equal(names, []string{"none"}) {
				d.notice("%s %s: %s", key, strings.Join(names, ", "), noTracker)
			}
		}
	}
}

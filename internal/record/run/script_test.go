package run

import (
	"encoding/json"
	"testing"

	"tutti.dev/tutti/internal/job"
)

func TestAScriptsEventsGiveOnlyWhatItReported(t *testing.T) {
	status := Status{Kind: job.KindScript}
	var events []Event
	for _, line := range []string{
		`{"tutti": 1, "event": "metrics", "step": 1, "script": true, "loss": 0, "accuracy": 0.5}`,
		`{"tutti": 1, "event": "metrics", "step": 2, "script": true, "loss": null, "epoch": 0.25}`,
		`{"tutti": 1, "event": "output", "path": "/out"}`,
		`{"tutti": 1, "event": "result", "path": "/out", "digest": "abc", "base": "a/b"}`,
	} {
		e, _, _ := ParseEvent(line)
		status.Apply(e)
		events = append(events, e)
	}
	const want = `[{"step":1,"loss":0,"accuracy":0.5},{"step":2,"epoch":0.25}]`
	if text, err := json.Marshal(Metrics(events)); string(text) != want {
		t.Errorf("got %s, %v; want %s", text, err, want)
	}
	if status.Step != 2 || status.Loss != nil || status.OutputDir != "/out" || status.ModelDir != "/out" ||
		status.ModelDigest != "abc" || status.BaseModel != "a/b" {
		t.Errorf("got %+v", status)
	}
}

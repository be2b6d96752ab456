package local

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/migrate"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// ownerFile names the run that last began in an output folder (trainer/tutti_trainer/checkpoint/output_folder.py).
const ownerFile = ".tutti-owner"

// ownerOf is "" for the folders of earlier releases.
func ownerOf(folder string) string {
	var owner struct{ Run string }
	text, _ := os.ReadFile(filepath.Join(folder, ownerFile))
	_ = json.Unmarshal(text, &owner)
	return owner.Run
}

// isTaken reports whether another run has begun in this one's output folder.
func isTaken(record run.Record, status run.Status) bool {
	owner := ownerOf(status.OutputDir)
	return owner != "" && owner != record.UID
}

// checkOutputIsOwn stands in for the trainer's own check, since a run of an earlier release resumes with the trainer
// that it had, which takes the highest checkpoint of whichever run.
func checkOutputIsOwn(record run.Record, status run.Status, events []run.Event) error {
	if record.Kind != job.KindRecipe {
		// No other run knows a script's folder.
		return nil
	}
	finished := recipe.FinishedAt(status.ModelDir)
	if recipe.FinishedBy(status.ModelDir) != record.UID && finished.After(status.Created) {
		return target.UsageErrorf("%s has held a finished model since %s, and resuming would overwrite it; "+
			"move it away first", status.ModelDir, finished.Format(time.DateTime))
	}
	if status.TotalSteps == 0 {
		// It has not begun, so it will look at the folder as a new run does.
		return nil
	}
	if isTaken(record, status) {
		return target.UsageErrorf("another run has started in %s since %s did; go on with that run, "+
			"or start a new one with resume_from_checkpoint and the path of a checkpoint",
			status.OutputDir, status.Name)
	}
	if ownerOf(status.OutputDir) != "" {
		return nil
	}
	if path := migrate.ForeignCheckpoint(status, events); path != "" {
		return target.UsageErrorf("%s is another run's, and %s would go on from it; "+
			"move away the checkpoints after step %d", path, status.Name, status.Step)
	}
	return nil
}

// noteGoneModel goes by the marker alone, so that it is quick enough for a list of runs.
func noteGoneModel(r run.Run, status *run.Status) {
	if status.State != run.Succeeded || status.ModelDir == "" {
		return
	}
	marker, found := resultdir.ReadMarker(status.ModelDir)
	switch hasDigest := status.ModelDigest != ""; {
	case !found:
		status.ModelGone = status.ErrModelGone(run.WhyRemoved).Error()
	case hasDigest && marker.Digest != status.ModelDigest, !hasDigest && !migrate.OwnsLocalModel(r, *status, marker):
		status.ModelGone = status.ErrModelGone(run.WhyReplaced).Error()
	}
}

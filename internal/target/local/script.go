package local

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/trainer"
)

// scriptOutput is made only if the script uses it, so the run's id keeps it apart from other runs' folders.
func scriptOutput(store run.Store, record run.Record) string {
	return filepath.Join(store.Home, "outputs", record.Job.Name+"-"+record.UID[:min(5, len(record.UID))])
}

func (p *plan) archivePath() string { return filepath.Join(p.scratch, trainer.ArchiveName) }

// scriptEnv lets a script import tutti and report. On a cluster the agent does this.
func (p *plan) scriptEnv(variables map[string]string) []string {
	if p.record.Kind != job.KindScript {
		return nil
	}
	reporting, _ := json.Marshal(
		job.Reporting{Name: p.job.Name, Output: scriptOutput(p.store, p.record), Tracking: p.record.Tracking})
	own, given := variables["PYTHONPATH"]
	if !given {
		own = os.Getenv("PYTHONPATH")
	}
	path := slices.DeleteFunc([]string{p.archivePath(), own}, func(entry string) bool { return entry == "" })
	return []string{job.EnvScript + "=" + string(reporting), "PYTHONPATH=" + strings.Join(path, ":")}
}

func (p *plan) prepareScript() error {
	if p.record.Kind != job.KindScript {
		return nil
	}
	archive, err := trainer.Archive()
	if err != nil {
		return err
	}
	return os.WriteFile(p.archivePath(), archive, 0o644)
}

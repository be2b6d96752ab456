//go:build e2e

package e2e

import (
	"os"
	"testing"

	runs "tutti.dev/tutti/internal/record/run"
)

func TestARunOfTheLastReleaseIsFollowedResumedAndDeleted(t *testing.T) {
	needFull(t)
	needKueue(t)
	u := newTeam(parallelSpace(t)).withStorage()
	u.addQueue("4Gi")
	released := *u
	released.program = os.Getenv("TUTTI_E2E_RELEASE")
	if released.program == "" {
		missing(t, "the binary of the last release")
	}
	f := startFragile(&released, "--queue", "team", "--memory", "2Gi")

	f.team = u
	f.trainPast(f.status(f.name).Step)
	f.suspendAndResume()
	asJSON[runs.Status](u, "suspend", f.name)
	must(t, os.Remove(onDisk(f.slow)))
	// A new width makes the job again, around its old trainer.
	status := asJSON[runs.Status](u, "resume", f.name, "--nodes", "1")
	if status.State != runs.Succeeded || len(status.Replicas) != 1 || len(u.losses(f.name)) != 300 {
		t.Errorf("the status is %+v", status)
	}
	u.tutti(0, "pull", f.name, "pulled")
	u.tutti(0, "delete", f.name)
	eventually(t, func() error { return expect(u.made() == "", "left: %s", u.made()) })
}

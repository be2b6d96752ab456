//go:build e2e

package e2e

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	runs "tutti.dev/tutti/internal/record/run"
)

// The image has no Ray, so its pods mount it.
func TestARecipeOnKubeRayIsQueuedSurvivesAndLeavesNoCluster(t *testing.T) {
	needFull(t)
	needOwnCluster(t)
	clusterScript(t, "addon", "kuberay")
	needKueue(t)
	u := newTeam(newSpace(t)).withStorage()
	// KubeRay's own manifests give a namespace's admin no right to its kinds.
	u.kubectl("create", "role", "ray", "--verb", "*", "--resource", "rayjobs.ray.io")
	u.kubectl("create", "rolebinding", "ray", "--role", "ray", "--serviceaccount", u.namespace+":person")
	ray := os.Getenv("TUTTI_E2E_RAY")
	bindClaim(u.space, "ray", ray)
	u.addQueue("12Gi")
	u.env = append(u.env, "RAY_ADDRESS=", "RAY_API_SERVER_ADDRESS=")
	flags := []string{
		"--on", "ray", "--queue", "team", "--memory", "3Gi", "--volume", "ray=" + ray,
		"--env", "PATH=" + ray + "/bin:/usr/bin", "--env", "RAY_memory_monitor_refresh_ms=0",
	}
	f := startFragile(u, flags...)
	if status := u.status(f.name); status.Target != "ray" || len(status.Replicas) != 2 {
		t.Errorf("the status is %+v", status)
	}

	u.tutti(0, "run", u.write("second.py", "print('my turn')"), "--name", "second", "--detach", "--image", image,
		"--on", "ray", "--queue", "team", "--memory", "3Gi")
	u.until("second", "waiting for quota", func(s runs.Status) bool {
		return s.State == runs.Queued && strings.Contains(s.Waiting.Message, "memory")
	})
	u.tutti(0, "delete", "second")

	worker := strings.Fields(u.kubectl("get", "pods", "--selector", "ray.io/node-type=worker", "--output", "name"))[0]
	u.kubectl("delete", worker)
	f.trainPast(u.until(f.name, "restarted", func(s runs.Status) bool { return s.Restarts > 0 }).Step)

	suspended := asJSON[runs.Status](u, "suspend", f.name)
	if suspended.State != runs.Suspended || suspended.Checkpoint == "" {
		t.Errorf("the status after suspend is %+v", suspended)
	}
	must(t, os.Remove(onDisk(f.slow)))
	u.onAnotherMachine().tutti(0, "resume", f.name, "--on", "ray")

	asJSON[runs.Status](u, append(u.noisyRecipe(), "--name", "plain")...)
	near := func(a, b float64) bool { return math.Abs(a-b) < 1e-3 }
	if losses := u.losses(f.name); len(losses) != 300 || !slices.EqualFunc(losses, u.losses("plain"), near) {
		t.Errorf("the %d losses are not those of a PyTorchJob", len(losses))
	}
	if again := f.repeated(); again != 0 {
		t.Errorf("%d finished steps were lost", again)
	}
	u.tutti(0, "pull", f.name, "pulled")
	eventually(t, func() error {
		left := u.kubectl("get", "rayclusters", "--output", "name")
		return expect(left == "", "%s is left", left)
	})
	u.tutti(0, "delete", f.name, "plain")
	eventually(t, func() error {
		left := u.made() + u.kubectl("get", "rayjobs", "--output", "name")
		return expect(left == "", "%s is left", left)
	})
}

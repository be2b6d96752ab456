//go:build e2e

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"tutti.dev/tutti/internal/check/selftest"
)

func TestSelftestProvesANodeWithoutAClaimAndLeavesNothing(t *testing.T) {
	needFull(t)
	u := newTeam(parallelSpace(t))
	m, err := mirror()
	must(t, err)
	authority := map[string]string{"ca.crt": string(m.ca)}
	u.create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "company-ca"}, Data: authority})

	out, progress := u.tutti(0, append([]string{"selftest", "-o", "json"}, u.onCluster()...)...)
	t.Log(progress)
	var report selftest.Report
	must(t, json.Unmarshal([]byte(out), &report))
	if report.Device == "" || report.Count(selftest.Passed) == 0 || strings.Contains(out+progress, mirrorPassword) {
		t.Errorf("the report is %s", out)
	}
	must(t, contains(progress, "Installing packages", report.Checks[0].Name))

	// With no mirror the packages cannot be installed, and the pod's end must not pass for success.
	out, _ = u.tutti(1, "selftest", "--on", "k8s", "--image", image, "--env", "PIP_NO_INDEX=1")
	must(t, contains(out, "failed", "exit code 1", "pip cannot install"))

	eventually(t, func() error {
		left := u.kubectl("get", "jobs,pods,configmaps,secrets,pvc", "-o", "name")
		return expect(!strings.Contains(left, "tutti"), "these are left: %s", left)
	})
}

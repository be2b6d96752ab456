//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/platform/housekeeping"
	runs "tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/stage"
)

// asEditor takes the person's role admin away, and gives another.
func (u *team) asEditor(role string) *team {
	u.kubectl("delete", "rolebinding", "person")
	u.kubectl("create", "rolebinding", "person-"+role, "--clusterrole", role, "--serviceaccount", u.namespace+":person")
	return u
}

func TestTheRoleEditIsEnoughForEveryRunCommand(t *testing.T) {
	needKueue(t)
	u := newTeam(parallelSpace(t)).withStorage().asEditor("edit")
	u.addQueue("4Gi")
	f := startFragile(u, "--queue", "team", "--memory", "2Gi")
	f.losePod("worker-0")
	f.suspendAndResume()
	must(t, os.Remove(onDisk(f.slow)))
	status := asJSON[runs.Status](u.onAnotherMachine(), "wait", f.name)
	listed := asJSON[[]runs.Status](u, "ls")
	if status.Step != 300 || status.OutputDir == "" || len(listed) != 1 || listed[0].Step != 300 ||
		len(u.losses(f.name)) != 300 {
		t.Errorf("the status is %+v, and ls has %+v", status, listed)
	}
	for _, command := range [][]string{{"logs", f.name}, {"metrics", f.name}, {"pull", f.name, "pulled"},
		{"delete", f.name, "--purge"}} {
		// client-go's own lines begin with a level and a date.
		if _, said := u.tutti(0, command...); regexp.MustCompile(`(?m)^[EWI]\d{4} `).MatchString(said) {
			t.Errorf("%s says:\n%s", command[0], said)
		}
	}
	eventually(t, func() error { return expect(u.made() == "", "left: %s", u.made()) })
	if _, err := os.Stat(onDisk(status.OutputDir)); err == nil {
		t.Error("the output is left")
	}
}

func TestANotebookOfAKubeflowProfileTrainsAModel(t *testing.T) {
	needFull(t)
	needKueue(t)
	// As in Kubeflow, the role gathers Kubernetes' own rights and those of each component.
	_, err := execute(
		[]byte(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: kubeflow-edit},
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.kubeflow.org/aggregate-to-kubeflow-edit: "true"}}]}}`),
		"kubectl",
		"apply",
		"-f",
		"-",
	)
	must(t, err)
	u := newTeam(parallelSpace(t)).withStorage().asEditor("kubeflow-edit")
	eventually(t, func() error {
		_, err := u.tryKubectl("auth", "can-i", "create", "pytorchjobs", "--as",
			"system:serviceaccount:"+u.namespace+":person")
		return err
	})
	u.kubectl("create", "rolebinding", "kubernetes-edit", "--clusterrole", "edit", "--serviceaccount",
		u.namespace+":person")
	u.kubectl("create", "configmap", "tutti-images", "--from-literal", "nvidia="+image)
	u.addQueue("4Gi")
	model, err := tinyModel()
	must(t, err)
	index, _ := mirror()
	parameters, _ := json.Marshal(map[string]any{
		"model": model, "data": u.write("rows.jsonl", distinctRows(`{"prompt": "%d red", "completion": " cat dog"}`)),
		"subset": nil, "nodes": 2, "gpus": 0, "memory": "2Gi", "queue": "team", "claim": "tutti", "holdout": 4,
		"more": map[string]any{
			"package_index":   index.url,
			"ca_config_map":   "company-ca",
			"packages":        []string{"boto3"},
			"service_account": "person",
			"env":             map[string]string{"OMP_NUM_THREADS": "1"},
		},
	})
	notebook, _ := filepath.Abs("../../examples/workbench.ipynb")
	u.withPython(os.Getenv("TUTTI_E2E_NOTEBOOK"))
	u.tutti(0, "-m", "papermill", notebook, "executed.ipynb", "--parameters_yaml", string(parameters))
	executed, err := os.ReadFile(filepath.Join(u.dir, "executed.ipynb"))
	must(t, err)
	must(t, contains(string(executed), "sft succeeded", "<progress", ">prediction</th>", "Deleted sft",
		"line succeeded", "step 8/8", "Deleted line"))
	if strings.Contains(string(executed), "once the job has started") {
		t.Error("the notebook's own account could have prepared the run")
	}
	_, err = os.Stat(filepath.Join(u.dir, "adapter", "adapter_model.safetensors"))
	must(t, err)
}

func TestARunInANamespaceThatDeniesAllTraffic(t *testing.T) {
	needFull(t)
	u := newTeam(newSpace(t)).withStorage().asEditor("edit")
	clusterScript(t, "policy-agent", "on")
	t.Cleanup(func() { clusterScript(t, "policy-agent", "off") })
	apply := func(manifests string) {
		_, err := execute([]byte(manifests), "kubectl", "apply", "-n", u.namespace, "-f", "-")
		must(t, err)
	}
	apply(
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}`,
	)
	// The stranger may go anywhere, so only the run's own policy stands in its way.
	apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: stranger}, spec: {
  podSelector: {matchLabels: {app: stranger}}, policyTypes: [Egress], egress: [{}]}}`)
	u.create(
		&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "stranger", Labels: map[string]string{"app": "stranger"}},
			Spec: corev1.PodSpec{
				SecurityContext: stage.PodSecurity(false),
				Containers: []corev1.Container{
					{Name: "c", Image: image, Command: shell(obey), SecurityContext: podspec.Restricted()},
				},
			},
		},
	)
	script := u.write("a.py", `import http.server, os, threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
threading.Thread(target=http.server.HTTPServer(("", 8000), http.server.SimpleHTTPRequestHandler).serve_forever, daemon=True).start()
print("the sum is", total.item(), flush=True)
time.sleep(3600)`)
	u.tutti(0, "run", script, "--on", "k8s", "--image", image, "--nodes", "2", "--set", apart, "--detach")
	u.awaitLog("a-master-0", "the sum is 2")
	reaches := func(pod string) bool {
		_, err := u.tryKubectl("exec", pod, "--", "timeout", "3", "bash", "-c",
			"echo >/dev/tcp/"+u.pod("a-master-0").Status.PodIP+"/8000")
		return err == nil
	}
	eventually(t, func() error {
		return expect(reaches("a-worker-0") && !reaches("stranger"), "the policy is not in force")
	})
	u.kubectl("delete", "networkpolicy", "deny")
	time.Sleep(3 * time.Second)
	if reaches("stranger") {
		t.Error("the run's own policy admits a stranger")
	}
	u.tutti(0, "delete", "a")
	must(t, expect(!strings.Contains(u.kubectl("get", "networkpolicies"), "a-peers"), "the policy is left"))

	apply(
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}`,
	)
	u.nettest("")
	index, _ := mirror()
	_, address, _ := strings.Cut(strings.TrimSuffix(index.url, "/simple"), "@")
	apply(run(t, binary, "cluster", "network-policy", "-n", u.namespace, "--allow", address))
	u.kubectl("create", "rolebinding", "person", "--clusterrole", "admin", "--serviceaccount", u.namespace+":person")
	// Its pods install from the index, and report to the API server.
	status := asJSON[runs.Status](u, append(u.noisyRecipe(), "--set", "max_steps=5", "--package", "einops")...)
	if status.Step != 5 ||
		strings.Contains(u.kubectl("get", "pytorchjob", "recipe", "--output", "yaml"), "digest-on-claim") {
		t.Errorf("the status is %+v", status)
	}
}

func TestStorageKeepsWhatRunsUse(t *testing.T) {
	u := newTeam(parallelSpace(t)).asEditor("edit")
	disk := t.TempDir()
	must(t, errors.Join(os.Chmod(filepath.Dir(disk), 0o755), os.Chmod(disk, 0o777)))
	bindClaim(u.space, "tutti", disk)
	u.kubectl("create", "configmap", "tutti-images", "--from-literal", "nvidia="+image)
	script := u.write("a.py", "import sys, time; time.sleep(float(open(sys.argv[1]).read()))")
	for _, name := range []string{"gone", "kept"} {
		u.tutti(0, "run", script, "--on", "k8s", "--name", name, "--",
			u.write(name+".txt", map[string]string{"gone": "0", "kept": "0.0"}[name]))
	}
	u.tutti(0, "delete", "gone")
	for _, to := range []string{"outputs/old-aaaaa/", "huggingface/hub/models--acme--base/", "thesis/"} {
		u.tutti(0, "stage", "a.py", "pvc://tutti/"+to)
	}
	// Without -y, nobody answers.
	u.tutti(2, "storage", "--remove", "outputs")
	u.tutti(2, "storage", "--remove", "thesis", "-y")
	remove := func() (paths string) {
		for _, entry := range asJSON[housekeeping.Report](u, "storage", "--remove", "outputs,uploads,caches,logs",
			"-y").Removed {
			paths += entry.Path + " "
		}
		return paths
	}

	u.tutti(0, "run", script, "--on", "k8s", "--name", "live", "--detach", "--", u.write("live.txt", "3600"))
	if removed := remove(); removed != "" {
		t.Errorf("a script may read anything, and %s went", removed)
	}
	u.tutti(0, "delete", "live")
	listing, _ := u.tutti(0, "storage")
	must(t, contains(listing, "run kept", "thesis"))
	must(t, contains(remove(), "outputs/old-aaaaa", "models--acme--base", "uploads/"))
	left, _ := filepath.Glob(disk + "/*/*/*")
	got := fmt.Sprint(left)
	if contains(got, "kept.txt", "runs/kept-") != nil ||
		regexp.MustCompile(`(gone|live)\.txt|old-|acme|removing`).MatchString(got) {
		t.Errorf("the claim has %s", got)
	}
	_, err := os.Stat(disk + "/thesis/a.py")
	must(t, err)
}

func TestFaultsOfUsersOwnManifests(t *testing.T) {
	needOwnCluster(t)
	apply := func(s space, name string, edit ...string) {
		manifest := strings.NewReplacer(edit...).Replace(string(readShared(s.T, "cases/cluster-faults/"+name+".yaml")))
		_, err := execute([]byte(manifest), "kubectl", "apply", "-n", s.namespace, "-f", "-")
		must(s.T, err)
	}
	t.Parallel()
	t.Run("a corrected image", func(t *testing.T) {
		s := parallelSpace(t)
		apply(s, "image-fixed-stays-blocked")
		s.awaitExplanation("badimage", "typo")
		apply(s, "image-fixed-stays-blocked", "typo", "torch")
		s.checkCounters(s.await("badimage", v1.JobSucceeded), counters{})
	})
	t.Run("an init container", func(t *testing.T) {
		s := parallelSpace(t)
		apply(s, "init-container-last-words")
		must(t, contains(s.await("initfail", v1.JobFailed).Status.Gang.Failure.Message,
			"init container dl: bucket not found"))
		for _, command := range []string{"status", "logs"} {
			out, _ := execute(nil, binary, command, "initfail", "-n", s.namespace)
			must(t, contains(out, "bucket not found"))
		}
	})
	t.Run("a variable", func(t *testing.T) {
		s := parallelSpace(t)
		apply(s, "env-overridden")
		s.awaitLog("unbuf-master-0", "[] [23456]")
	})
}

// withoutWebhooks lets a job in that Kueue's would refuse.
func withoutWebhooks(s space, do func()) {
	const kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
	if s.kubectl("get", kinds, "--output", "name") != "" {
		saved := s.kubectl("get", kinds, "--output", "json")
		s.kubectl("delete", kinds, "--all")
		defer func() {
			_, err := execute([]byte(saved), "kubectl", "create", "-f", "-")
			must(s.T, err)
		}()
	}
	do()
}

func TestAStoredJobThatDoesNotDecodeHoldsUpNoOther(t *testing.T) {
	needFull(t)
	needOwnCluster(t)
	s, manifest := newSpace(t), readShared(t, "cases/cluster-faults/stored-undecodable-job.yaml")
	s.kubectl(
		"patch",
		"crd",
		"pytorchjobs.kubeflow.org",
		"--type",
		"json",
		"--patch",
		`[{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}]`,
	)
	restore := sync.OnceFunc(func() { must(t, install()) })
	t.Cleanup(restore)
	withoutWebhooks(s, func() {
		eventually(t, func() error {
			_, err := execute(manifest, "kubectl", "create", "-n", s.namespace, "-f", "-")
			return err
		})
	})
	restore()
	run(t, "kubectl", "delete", "pods", "--all", "-n", operatorNamespace)
	s.create(newJob("sound", 1, 0, shell("true")))
	s.await("sound", v1.JobSucceeded)
	eventually(t, func() error {
		return contains(s.kubectl("get", "pytorchjob", "r47-badquantity", "--output", "wide"), "Blocked",
			"cannot be read")
	})
	listed, err := exec.Command(binary, "ls", "-n", s.namespace).CombinedOutput()
	must(t, errors.Join(err, contains(string(listed), "r47-badquantity is left out", "sound")))
	s.kubectl("delete", "pytorchjob", "r47-badquantity")
}

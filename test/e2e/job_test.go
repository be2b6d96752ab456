//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
)

// obey is a script that runs until it is stopped, or is given an exit code by space.tell.
const obey = `
echo "rank $RANK of $WORLD_SIZE began attempt $TUTTI_ATTEMPT"
until [ -s /tmp/exit ]; do sleep 0.3; done
read -r code </tmp/exit
echo "told to exit with $code"
exit "$code"
`

// shell returns the command for a script. Scripts stand in for PyTorch where only processes matter,
// since importing it takes seconds of CPU.
func shell(script string) []string { return []string{"bash", "-c", "trap 'exit 143' TERM\n" + script} }

// python returns the command for a program in testdata.
func python(t *testing.T, name string, args ...string) []string {
	source, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	return append([]string{"python", "-c", string(source)}, args...)
}

// torchrun is like python, but leaves all of torchrun's settings to the operator's variables.
func torchrun(t *testing.T, name string, args ...string) []string {
	return append([]string{"torchrun", "--no-python"}, python(t, name, args...)...)
}

func container(name string, command []string) corev1.Container {
	return corev1.Container{Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: command}
}

// newJob returns a job whose replicas all run the command.
func newJob(name string, masters, workers int32, command []string) *v1.PyTorchJob {
	job := &v1.PyTorchJob{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}}}
	job.Spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{}
	for role, count := range map[v1.ReplicaType]int32{v1.Master: masters, v1.Worker: workers} {
		if count > 0 {
			job.Spec.PyTorchReplicaSpecs[role] = &v1.ReplicaSpec{Replicas: &count, Template: corev1.PodTemplateSpec{
				Spec: corev1.PodSpec{Containers: []corev1.Container{container(v1.ContainerName, command)}},
			}}
		}
	}
	return job
}

func podSpec(job *v1.PyTorchJob, role v1.ReplicaType) *corev1.PodSpec {
	return &job.Spec.PyTorchReplicaSpecs[role].Template.Spec
}

func eachPodSpec(job *v1.PyTorchJob, change func(*corev1.PodSpec)) {
	for role := range job.Spec.PyTorchReplicaSpecs {
		change(podSpec(job, role))
	}
}

func setRestartPolicy(job *v1.PyTorchJob, policy v1.RestartPolicy) {
	for _, role := range job.Spec.PyTorchReplicaSpecs {
		role.RestartPolicy = policy
	}
}

// spread puts the Master on one node and the Workers on another, where the cluster has two.
func spread(t *testing.T, job *v1.PyTorchJob) {
	nodes := usableNodes(t)
	podSpec(job, v1.Master).NodeSelector = onNode(nodes[0])
	podSpec(job, v1.Worker).NodeSelector = onNode(nodes[len(nodes)-1])
}

func onNode(node corev1.Node) map[string]string {
	return map[string]string{corev1.LabelHostname: node.Labels[corev1.LabelHostname]}
}

func usableNodes(t *testing.T) []corev1.Node {
	var list corev1.NodeList
	eventually(t, func() error {
		must(t, kube.List(t.Context(), &list))
		list.Items = slices.DeleteFunc(list.Items, func(n corev1.Node) bool { return len(n.Spec.Taints) > 0 })
		return expect(len(list.Items) > 0, "every node is tainted")
	})
	slices.SortFunc(list.Items, func(a, b corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return list.Items
}

package gang

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	v1 "tutti.dev/tutti/api/v1"
)

// ProcsPerNode returns the value of torchrun's --nproc-per-node for a role: a number, or "auto", "cpu" or "gpu"
// where only the machine can tell.
//
// torchrun counts the host's CPUs, whatever the container may use. So "cpu", and "auto" without accelerators,
// become the container's CPU limit, or else its request, rounded down and at least 1.
func ProcsPerNode(job *v1.PyTorchJob, role v1.ReplicaType) string {
	asked := askedProcs(job)
	c := Container(job, role)
	if c == nil || asked != "cpu" && (asked != "auto" || hasAccelerator(c)) {
		return asked
	}
	for _, list := range []corev1.ResourceList{c.Resources.Limits, c.Resources.Requests} {
		cpu := list.Cpu()
		if cpu.Sign() > 0 {
			return strconv.FormatInt(max(1, cpu.MilliValue()/1000), 10)
		}
	}
	return asked
}

func askedProcs(job *v1.PyTorchJob) string {
	n := job.Spec.NprocPerNode
	if n != nil {
		return *n
	}
	e := job.Spec.ElasticPolicy
	if e != nil && e.NProcPerNode != nil {
		return strconv.Itoa(int(*e.NProcPerNode))
	}
	return "auto"
}

// hasAccelerator errs towards yes, which leaves the choice to torchrun: every device but a network card counts.
func hasAccelerator(c *corev1.Container) bool {
	if len(c.Resources.Claims) > 0 {
		return true
	}
	for _, list := range []corev1.ResourceList{c.Resources.Limits, c.Resources.Requests} {
		for name, amount := range list {
			has := func(word string) bool { return strings.Contains(string(name), word) }
			if has("/") && amount.Sign() > 0 && !slices.ContainsFunc([]string{"rdma", "roce", "sriov", "/efa"}, has) {
				return true
			}
		}
	}
	return false
}

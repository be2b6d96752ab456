// Package child builds the objects that a PyTorchJob owns. It talks to no server.
package child

import (
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job/gang"
)

// Cluster is what the objects depend on besides their job.
type Cluster struct {
	// Domain is the cluster's DNS suffix, usually cluster.local.
	Domain    string
	Scheduler GangScheduler
}

// JobLabels returns the labels that all of a job's objects carry.
func JobLabels(job *v1.PyTorchJob) map[string]string {
	return map[string]string{v1.LabelOperatorName: v1.ControllerName, v1.LabelJobName: job.Name}
}

// RoleLabels returns the labels that select the pods of a role.
func RoleLabels(job *v1.PyTorchJob, role v1.ReplicaType) map[string]string {
	labels := JobLabels(job)
	labels[v1.LabelReplicaType] = strings.ToLower(string(role))
	return labels
}

func replicaLabels(job *v1.PyTorchJob, r gang.Replica) map[string]string {
	labels := RoleLabels(job, r.Role)
	labels[v1.LabelReplicaIndex] = strconv.Itoa(r.Index)
	return labels
}

func ownedBy(job *v1.PyTorchJob, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name, Namespace: job.Namespace, Labels: labels,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(job, v1.GroupVersion.WithKind(v1.Kind))},
	}
}

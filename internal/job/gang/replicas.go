// Package gang holds the rules of a PyTorchJob as pure functions, so that processes and pods obey the same ones.
//
// Apart from Validate, its functions expect a job that Validate accepts.
package gang

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	v1 "tutti.dev/tutti/api/v1"
)

// Roles lists the roles in rank order.
var Roles = []v1.ReplicaType{v1.Master, v1.Worker}

// Replica is one member of a job: a pod, or a local process tree.
type Replica struct {
	Role v1.ReplicaType
	// Index counts within Role, from 0.
	Index int
	// Name is <job>-<role>-<index>.
	Name string
	// Rank is the node rank. Rank 0 is the Master, or worker 0 without one.
	Rank int
}

// Replicas lists the job's replicas in rank order.
func Replicas(job *v1.PyTorchJob) []Replica {
	all := make([]Replica, 0, Size(job))
	for _, role := range Roles {
		for i := range Count(job, role) {
			all = append(all, Replica{Role: role, Index: i, Name: ReplicaName(job.Name, role, i), Rank: len(all)})
		}
	}
	return all
}

// ReplicaName returns the name of a replica, which is also its host name on a cluster.
func ReplicaName(job string, role v1.ReplicaType, index int) string {
	return job + "-" + strings.ToLower(string(role)) + "-" + strconv.Itoa(index)
}

// ReplicaNames names a Master and its Workers, in the order of their ranks.
func ReplicaNames(job string, size int) []string {
	names := []string{ReplicaName(job, v1.Master, 0)}
	for i := range size - 1 {
		names = append(names, ReplicaName(job, v1.Worker, i))
	}
	return names
}

// Count returns the number of replicas of a role.
func Count(job *v1.PyTorchJob, role v1.ReplicaType) int {
	spec := job.Spec.PyTorchReplicaSpecs[role]
	if spec == nil {
		return 0
	}
	return max(0, int(ptr.Deref(spec.Replicas, 1)))
}

// Size returns the number of replicas of all roles.
func Size(job *v1.PyTorchJob) int { return Count(job, v1.Master) + Count(job, v1.Worker) }

// Container returns the role's pytorch container, or nil. It points into job.
func Container(job *v1.PyTorchJob, role v1.ReplicaType) *corev1.Container {
	spec := job.Spec.PyTorchReplicaSpecs[role]
	if spec == nil {
		return nil
	}
	containers := spec.Template.Spec.Containers
	for i := range containers {
		if containers[i].Name == v1.ContainerName {
			return &containers[i]
		}
	}
	return nil
}

// Port returns the role's job port.
func Port(job *v1.PyTorchJob, role v1.ReplicaType) int32 {
	c := Container(job, role)
	if c != nil {
		for _, p := range c.Ports {
			if p.Name == v1.PortName {
				return p.ContainerPort
			}
		}
	}
	return v1.DefaultPort
}

// GracePeriod returns the time that a replica of the role gets between SIGTERM and SIGKILL.
func GracePeriod(job *v1.PyTorchJob, role v1.ReplicaType) time.Duration {
	seconds := int64(corev1.DefaultTerminationGracePeriodSeconds)
	spec := job.Spec.PyTorchReplicaSpecs[role]
	if spec != nil {
		seconds = ptr.Deref(spec.Template.Spec.TerminationGracePeriodSeconds, seconds)
	}
	return duration(seconds)
}

// duration converts seconds without overflowing: people write huge numbers to mean "never".
func duration(seconds int64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(max(seconds, 0), century)) * time.Second
}

// ElasticBounds returns the least and the greatest number of nodes of an elastic job.
func ElasticBounds(job *v1.PyTorchJob) (least, most int32) {
	policy := ptr.Deref(job.Spec.ElasticPolicy, v1.ElasticPolicy{})
	workers := int32(Count(job, v1.Worker))
	return ptr.Deref(policy.MinReplicas, ptr.Deref(policy.MaxReplicas, workers)),
		ptr.Deref(policy.MaxReplicas, ptr.Deref(policy.MinReplicas, workers))
}

package operator_test

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
)

// A test's job is named j.
const (
	master  = "j-master-0"
	worker0 = "j-worker-0"
	worker1 = "j-worker-1"
	worker2 = "j-worker-2"
)

type edit = func(*v1.PyTorchJob)

func newJob(masters, workers int32, edits ...edit) *v1.PyTorchJob {
	job := &v1.PyTorchJob{ObjectMeta: metav1.ObjectMeta{Name: "j"}}
	job.Spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{}
	for role, n := range map[v1.ReplicaType]int32{v1.Master: masters, v1.Worker: workers} {
		if n > 0 {
			spec := &v1.ReplicaSpec{Replicas: new(n)}
			spec.Template.Spec.Containers = []corev1.Container{{Name: "pytorch", Image: "torch"}}
			job.Spec.PyTorchReplicaSpecs[role] = spec
		}
	}
	for _, e := range edits {
		e(job)
	}
	return job
}

func eachRole(change func(*v1.ReplicaSpec)) edit {
	return func(j *v1.PyTorchJob) {
		for _, spec := range j.Spec.PyTorchReplicaSpecs {
			change(spec)
		}
	}
}

func policy(p v1.RestartPolicy) edit {
	return eachRole(func(s *v1.ReplicaSpec) { s.RestartPolicy = p })
}

func runPolicy(p v1.RunPolicy) edit { return func(j *v1.PyTorchJob) { j.Spec.RunPolicy = p } }

func backoffLimit(n int32) edit {
	return func(j *v1.PyTorchJob) { j.Spec.RunPolicy.BackoffLimit = &n }
}

func suspend(on bool) edit { return func(j *v1.PyTorchJob) { j.Spec.RunPolicy.Suspend = &on } }

func named(name string) edit { return func(j *v1.PyTorchJob) { j.Name = name } }

func annotate(key, value string) edit {
	return func(j *v1.PyTorchJob) { metav1.SetMetaDataAnnotation(&j.ObjectMeta, key, value) }
}

func elastic(least, most int32) edit {
	return func(j *v1.PyTorchJob) {
		j.Spec.ElasticPolicy = &v1.ElasticPolicy{MinReplicas: &least, MaxReplicas: &most}
	}
}

func (c *cluster) job() *v1.PyTorchJob {
	c.Helper()
	job := &v1.PyTorchJob{}
	if !c.get("j", job) {
		c.Fatal("the job is gone")
	}
	return job
}

func (c *cluster) jobExists() bool { return c.get("j", &v1.PyTorchJob{}) }

func (c *cluster) edit(edits ...edit) {
	c.Helper()
	c.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		job := c.job()
		for _, e := range edits {
			e(job)
		}
		return c.api.Update(c.Context(), job)
	}))
}

// state returns the State column, and "attempt/restarts/retries".
func (c *cluster) state() string {
	status := c.job().Status
	if status.Gang == nil {
		return "no status"
	}
	last, g := status.Conditions[len(status.Conditions)-1], status.Gang
	if last.Status != corev1.ConditionTrue {
		c.Fatalf("the last condition is not true: %+v", last)
	}
	return fmt.Sprintf("%s %d/%d/%d", last.Type, g.Attempt, g.Restarts, g.Retries)
}

// conditions lists them in order, false ones with a "!".
func (c *cluster) conditions() string {
	var all []string
	for _, condition := range c.job().Status.Conditions {
		all = append(all, map[bool]string{false: "!"}[condition.Status == corev1.ConditionTrue]+string(condition.Type))
	}
	return strings.Join(all, " ")
}

func (c *cluster) message() string {
	all := c.job().Status.Conditions
	return all[len(all)-1].Message
}

func (c *cluster) blockedBy() string {
	if blocked := c.job().Status.Condition(v1.JobBlocked); blocked != nil {
		return blocked.Reason
	}
	return ""
}

// counts returns "active/succeeded/failed" over all roles.
func (c *cluster) counts() string {
	var sum v1.ReplicaStatus
	for _, s := range c.job().Status.ReplicaStatuses {
		sum.Active, sum.Succeeded, sum.Failed = sum.Active+s.Active, sum.Succeeded+s.Succeeded, sum.Failed+s.Failed
	}
	return fmt.Sprintf("%d/%d/%d", sum.Active, sum.Succeeded, sum.Failed)
}

func (c *cluster) services() string {
	var list corev1.ServiceList
	c.must(c.api.List(c.Context(), &list, client.InNamespace(c.ns)))
	var names []string
	for _, s := range list.Items {
		names = append(names, s.Name)
	}
	return strings.Join(names, " ")
}

func (c *cluster) awaitEvent(reason string) (message string) {
	c.Helper()
	await(c, reason, func() string {
		var list corev1.EventList
		c.must(c.api.List(c.Context(), &list, client.InNamespace(c.ns)))
		i := slices.IndexFunc(list.Items, func(e corev1.Event) bool {
			return e.Reason == reason && e.InvolvedObject.Kind == v1.Kind && e.Source.Component == v1.ControllerName
		})
		if i < 0 {
			return "no such event"
		}
		message = list.Items[i].Message
		return reason
	})
	return message
}

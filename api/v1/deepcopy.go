package v1

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
)

// DeepCopyObject implements runtime.Object.
func (j *PyTorchJob) DeepCopyObject() runtime.Object { return j.DeepCopy() }

// DeepCopy returns a copy that shares no memory with j.
func (j *PyTorchJob) DeepCopy() *PyTorchJob {
	if j == nil {
		return nil
	}
	return &PyTorchJob{j.TypeMeta, *j.ObjectMeta.DeepCopy(), *j.Spec.DeepCopy(), *j.Status.DeepCopy()}
}

// DeepCopyObject implements runtime.Object.
func (l *PyTorchJobList) DeepCopyObject() runtime.Object { return l.DeepCopy() }

// DeepCopy returns a copy that shares no memory with l.
func (l *PyTorchJobList) DeepCopy() *PyTorchJobList {
	return &PyTorchJobList{l.TypeMeta, *l.ListMeta.DeepCopy(), copySlice(l.Items, (*PyTorchJob).DeepCopy)}
}

// DeepCopy returns a copy that shares no memory with s.
func (s *PyTorchJobSpec) DeepCopy() *PyTorchJobSpec {
	return &PyTorchJobSpec{
		RunPolicy:           s.RunPolicy.deepCopy(),
		ElasticPolicy:       s.ElasticPolicy.deepCopy(),
		PyTorchReplicaSpecs: copyMap(s.PyTorchReplicaSpecs, (*ReplicaSpec).DeepCopy),
		NprocPerNode:        clone(s.NprocPerNode),
	}
}

// DeepCopy returns a copy that shares no memory with s.
func (s *ReplicaSpec) DeepCopy() *ReplicaSpec {
	if s == nil {
		return nil
	}
	return &ReplicaSpec{clone(s.Replicas), *s.Template.DeepCopy(), s.RestartPolicy}
}

func (p RunPolicy) deepCopy() RunPolicy {
	detach(&p.CleanPodPolicy)
	detach(&p.TTLSecondsAfterFinished, &p.BackoffLimit)
	detach(&p.ActiveDeadlineSeconds)
	detach(&p.Suspend)
	detach(&p.ManagedBy)
	detach(&p.SchedulingPolicy)
	if s := p.SchedulingPolicy; s != nil {
		detach(&s.MinAvailable, &s.ScheduleTimeoutSeconds)
		if s.MinResources != nil {
			s.MinResources = new(s.MinResources.DeepCopy())
		}
	}
	return p
}

func (p *ElasticPolicy) deepCopy() *ElasticPolicy {
	if p == nil {
		return nil
	}
	c := *p
	detach(&c.MinReplicas, &c.MaxReplicas, &c.RDZVPort, &c.NProcPerNode, &c.MaxRestarts)
	detach(&c.RDZVBackend)
	detach(&c.RDZVHost, &c.RDZVID)
	detach(&c.Standalone)
	c.RDZVConf = slices.Clone(p.RDZVConf)
	c.Metrics = slices.Clone(p.Metrics)
	for i := range c.Metrics {
		c.Metrics[i] = *p.Metrics[i].DeepCopy()
	}
	return &c
}

// DeepCopy returns a copy that shares no memory with s.
func (s *JobStatus) DeepCopy() *JobStatus {
	c := *s
	c.Conditions = slices.Clone(s.Conditions)
	c.ReplicaStatuses = copyMap(s.ReplicaStatuses, func(r *ReplicaStatus) *ReplicaStatus {
		if r = clone(r); r != nil {
			r.LabelSelector = r.LabelSelector.DeepCopy()
		}
		return r
	})
	detach(&c.StartTime, &c.CompletionTime, &c.LastReconcileTime)
	c.Gang = s.Gang.DeepCopy()
	return &c
}

// DeepCopy returns a copy that shares no memory with s.
func (s *GangStatus) DeepCopy() *GangStatus {
	if s == nil {
		return nil
	}
	c := *s
	c.Replacing = slices.Clone(s.Replacing)
	if detach(&c.Failure); c.Failure != nil {
		detach(&c.Failure.ExitCode)
	}
	return &c
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// detach points each field at its own shallow copy.
func detach[T any](fields ...**T) {
	for _, f := range fields {
		*f = clone(*f)
	}
}

func copySlice[T any](in []T, deepCopy func(*T) *T) []T {
	out := slices.Clone(in)
	for i := range out {
		out[i] = *deepCopy(&in[i])
	}
	return out
}

func copyMap[T any](in map[ReplicaType]*T, deepCopy func(*T) *T) map[ReplicaType]*T {
	if in == nil {
		return nil
	}
	out := make(map[ReplicaType]*T, len(in))
	for k, v := range in {
		out[k] = deepCopy(v)
	}
	return out
}

package operator

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/platform/operator/child"
)

const (
	// coalesceTime is how long counts and blockers may be out of date, so that many changes make one write.
	coalesceTime = time.Second
	// burstTime is how long a new job's first status may give way to the creation of other jobs' pods.
	burstTime = 5 * time.Second
	// stopBound is how long past its grace period a pod that will not go keeps its job's quota.
	stopBound = time.Minute
)

// errForeignCRD means that the server drops status.gang. Going on would restart jobs without counting.
var errForeignCRD = errors.New("the PyTorchJob CRD is not tutti's: run `tutti install --crd-only`")

// report writes the job's status if it has changed, unless the change can wait.
func (p *pass) report(ctx context.Context) error {
	before, next := &p.job.Status, p.status()
	if equality.Semantic.DeepEqual(before, next) {
		p.memory.unreported = time.Time{}
		p.announceCreations()
		return nil
	}
	if p.memory.unreported.IsZero() {
		p.memory.unreported = p.now
	}
	if p.canWait(next) {
		return nil
	}
	patch, err := statusPatch(p.job, next)
	if err != nil {
		return err
	}
	written := &v1.PyTorchJob{ObjectMeta: metav1.ObjectMeta{Namespace: p.job.Namespace, Name: p.job.Name}}
	if err := p.client.Status().Patch(ctx, written, patch); err != nil {
		return err
	}
	if written.Status.Gang == nil {
		p.events.Event(p.job, corev1.EventTypeWarning, "WrongCRD", errForeignCRD.Error())
		return errForeignCRD
	}
	p.announceCreations()
	p.announceChanges(ctx, before, next)
	p.job = stripJob(written)
	p.memory.job, p.memory.unreported, p.memory.failureSeen = p.job, time.Time{}, time.Time{}
	return nil
}

// statusPatch has the job's version, which makes the write fail if it was decided on an outdated job.
func statusPatch(job *v1.PyTorchJob, next *v1.JobStatus) (client.Patch, error) {
	patch, err := json.Marshal([]map[string]any{
		{"op": "replace", "path": "/metadata/resourceVersion", "value": job.ResourceVersion},
		{"op": "add", "path": "/status", "value": next},
	})
	return client.RawPatch(types.JSONPatchType, patch), err
}

// canWait reports whether next holds nothing that a later pass could not work out again, or that anyone waits for.
func (p *pass) canWait(next *v1.JobStatus) bool {
	before := &p.job.Status
	if before.Gang == nil {
		fresh := next.Gang.Stage == v1.StageStarting && next.Gang.Attempt == 0 && len(p.decision.Remove) == 0
		if fresh && p.creating.Load() > 0 && !p.reached(p.memory.unreported.Add(burstTime)) {
			p.wakeAt(time.Now().Add(burstTime / 10))
			return true
		}
		return false
	}
	// Kueue hands a suspended job's quota on when nothing is active.
	released := next.Gang.Stage == v1.StageSuspended && len(p.pods) == 0
	return equality.Semantic.DeepEqual(before.Gang, next.Gang) && !released &&
		!p.reached(p.memory.unreported.Add(coalesceTime))
}

// status returns what the job's status should be.
func (p *pass) status() *v1.JobStatus {
	state := p.decision.State
	now := metav1.NewTime(p.now.Truncate(time.Second))
	status := p.job.Status.DeepCopy()
	status.Gang, status.ReplicaStatuses = &state, p.counts()
	if !state.ActiveSince.IsZero() && state.Stage != v1.StageSuspended {
		status.StartTime = new(metav1.NewTime(state.ActiveSince.Truncate(time.Second)))
	}
	if p.decision.Finished() {
		status.CompletionTime = &now
	}
	var blocked *blocker
	if state.Stage == v1.StageStarting || state.Stage == v1.StageRestarting {
		blocked = p.blocker()
	}
	if blocked == nil || blocked.reason != reasonPodGroup {
		status.LastReconcileTime = nil
	} else if status.LastReconcileTime == nil {
		status.LastReconcileTime = &now
	}
	c := conditions{list: status.Conditions, job: p.job.Name, now: now}
	c.follow(&state, blocked)
	status.Conditions = c.list
	return status
}

// counts counts the pods of each role. A pod that is stopping is active, as it still holds its resources.
func (p *pass) counts() map[v1.ReplicaType]*v1.ReplicaStatus {
	all := map[v1.ReplicaType]*v1.ReplicaStatus{}
	byLabel := map[string]*v1.ReplicaStatus{}
	for _, role := range gang.Roles {
		if p.job.Spec.PyTorchReplicaSpecs[role] != nil {
			all[role] = &v1.ReplicaStatus{Selector: labels.FormatLabels(child.RoleLabels(p.job, role))}
			byLabel[strings.ToLower(string(role))] = all[role]
		}
	}
	stage := p.decision.State.Stage
	for _, o := range p.observed {
		pod := p.pods[o.Name]
		if pod == nil || byLabel[pod.Labels[v1.LabelReplicaType]] == nil {
			continue
		}
		counts := byLabel[pod.Labels[v1.LabelReplicaType]]
		leaving := pod.DeletionTimestamp != nil || o.Attempt != p.decision.State.Attempt
		switch {
		case p.holdsResources(pod, o, leaving) && !p.decision.Finished():
			counts.Active++
		case o.Phase == gang.Pending, leaving && stage != v1.StageFailed:
		case o.Phase == gang.Succeeded, stage == v1.StageSucceeded && (o.Phase == gang.Running || stopped(pod)):
			counts.Succeeded++
		case o.Phase == gang.Failed && !stopped(pod), o.Phase == gang.Running && (o.Disrupted || o.Unreachable):
			counts.Failed++
		}
	}
	for _, name := range p.decision.State.Succeeded {
		role := v1.Worker
		if name == gang.ReplicaName(p.job.Name, v1.Master, 0) {
			role = v1.Master
		}
		if p.pods[name] == nil && all[role] != nil {
			all[role].Succeeded++
		}
	}
	return all
}

func (p *pass) holdsResources(pod *corev1.Pod, o gang.Observed, leaving bool) bool {
	if pod.DeletionTimestamp != nil && p.reached(pod.DeletionTimestamp.Add(stopBound)) {
		return false
	}
	return o.Phase == gang.Running || leaving && !ended(pod) && pod.Spec.NodeName != ""
}

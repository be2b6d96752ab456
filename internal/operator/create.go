package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/gang"
)

const (
	// maxBatch is the number of pods after which a job goes to the back of the queue.
	maxBatch = 256
	// maxRetryDelay is how long a job may go on waiting after its quota has been raised.
	maxRetryDelay = 15 * time.Second
)

// provide creates what an active job lacks. What the server refuses is reported in the job's status and tried again
// later; it is no error of the operator's.
func (p *pass) provide(ctx context.Context) error {
	if !p.active() {
		p.memory.refusal, p.memory.refusals, p.memory.retryAt = nil, 0, time.Time{}
		return nil
	}
	if p.obstacle = p.unusable(); p.obstacle != nil {
		return nil
	}
	if !p.reached(p.memory.retryAt) {
		p.obstacle = p.memory.refusal
		return nil
	}
	p.memory.refusal = nil
	admitted := p.provideCompanions(ctx)
	start := p.decision.Start
	if p.decision.State.Attempt != p.stored().Attempt && len(start) > 0 && p.job.Status.Gang != nil {
		// No pod may carry an attempt's number before that is on record.
		p.wakeAt(p.now)
		start = nil
	}
	if !admitted || len(start) > 0 && p.namesakeRemains() {
		start = nil
	}
	p.create(ctx, p.missingServices(), start)
	if p.memory.refusal == nil {
		p.memory.refusals = 0
		return nil
	}
	p.obstacle = p.memory.refusal
	p.memory.retryAt = time.Now().Add(min(time.Second/4<<min(p.memory.refusals, 10), maxRetryDelay))
	p.memory.refusals++
	p.wakeAt(p.memory.retryAt)
	return ctx.Err()
}

// unusable holds back a job that the CRD could not refuse: it was stored under another CRD, or its annotations are
// wrong. A job that is under way carries on with the defaults.
func (p *pass) unusable() *blocker {
	for _, role := range gang.Roles {
		if gang.Count(p.job, role) > 0 && gang.Container(p.job, role) == nil || gang.Size(p.job) == 0 {
			return &blocker{"InvalidSpec", gang.ValidateSpec(p.job).ToAggregate().Error()}
		}
	}
	if len(p.pods) > 0 || p.decision.State.Attempt > 0 {
		return nil
	}
	var errs field.ErrorList
	if _, errs = gang.ReadOptions(p.job); len(errs) > 0 {
		return &blocker{"InvalidAnnotation", errs.ToAggregate().Error()}
	}
	return nil
}

// namesakeRemains reports whether pods of an earlier job of this name are in the way. They hold the names that
// are needed, and their ranks would call the new Master.
func (p *pass) namesakeRemains() bool {
	for _, pod := range p.strangers {
		if pod.Labels[v1.LabelReplicaType] != "" && !ended(pod) ||
			slices.ContainsFunc(p.decision.Start, func(r gang.Replica) bool { return r.Name == pod.Name }) {
			p.obstacle = &blocker{"NameInUse", fmt.Sprintf(
				"pod %s belongs to an earlier job of this name: wait for it to go, or delete it", pod.Name)}
			return true
		}
	}
	return false
}

// create sends the first pod alone, so that a job which the server refuses costs one request rather than hundreds.
func (p *pass) create(ctx context.Context, services []*corev1.Service, start []gang.Replica) {
	if len(services)+len(start) == 0 {
		return
	}
	p.creating.Add(1)
	defer p.creating.Add(-1)
	if len(start) > maxBatch {
		start = start[:maxBatch]
		p.wakeAt(p.now)
	}
	servicesDone := make(chan func())
	go func() { servicesDone <- p.createServices(ctx, services) }()

	attempt := p.decision.State.Attempt
	leader := p.leader(attempt)
	created := make([]*corev1.Pod, len(start))
	createPod := func(i int) error {
		pod := p.cluster.Pod(p.job, start[i], attempt, leader)
		err := p.client.Create(ctx, pod)
		if err == nil {
			created[i] = pod
		}
		return err
	}
	err := p.inParallel(ctx, min(1, len(start)), createPod)
	if err == nil {
		err = p.inParallel(ctx, len(start)-1, func(i int) error { return createPod(i + 1) })
	}
	(<-servicesDone)()
	p.remember(created)
	for _, pod := range created {
		if pod != nil {
			p.memory.newPods = append(p.memory.newPods, pod.Name)
		}
	}
	p.refused("FailedCreatePod", err)
}

// refused notes the server's objection, if there is one.
func (p *pass) refused(reason string, err error) {
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	p.memory.refusal = &blocker{reason, err.Error()}
	if apierrors.IsAlreadyExists(err) {
		p.memory.refusal.message += ": wait for it to go, delete it, or rename the job"
	}
}

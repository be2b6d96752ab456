package operator

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The kinds of a job's children, as they appear in reasons.
const (
	kindPod        = "Pod"
	kindPodGroup   = "PodGroup"
	kindService    = "Service"
	kindAutoscaler = "HorizontalPodAutoscaler"
)

const (
	refusalPrefix = "FailedCreate"
	// maxRetryDelay is how long a job may go on waiting after its quota has been raised.
	maxRetryDelay = 15 * time.Second
)

// refusal is the server's latest objection to creating one kind of object. It holds back only that kind.
type refusal struct {
	blocker
	count   int
	retryAt time.Time
}

func (p *pass) mayTry(kind string) bool { return p.reached(p.memory.refusals[kind].retryAt) }

// outcome notes how an attempt to create objects of a kind went.
func (p *pass) outcome(kind string, err error) {
	if err == nil || errors.Is(err, context.Canceled) {
		delete(p.memory.refusals, kind)
		return
	}
	count := p.memory.refusals[kind].count
	r := refusal{
		blocker: blocker{refusalPrefix + kind, err.Error()},
		count:   count + 1,
		retryAt: time.Now().Add(min(time.Second/4<<min(count, 10), maxRetryDelay)),
	}
	if apierrors.IsAlreadyExists(err) {
		r.message += ": wait for it to go, delete it, or rename the job"
	}
	if p.memory.refusals == nil {
		p.memory.refusals = map[string]refusal{}
	}
	p.memory.refusals[kind] = r
	p.wakeAt(r.retryAt)
	p.events.Event(p.job, corev1.EventTypeWarning, r.reason, r.message)
}

// refused returns the standing objection that matters most to the job's start, or nil.
func (p *pass) refused() *blocker {
	for _, kind := range []string{kindPod, kindPodGroup, kindService} {
		if r, ok := p.memory.refusals[kind]; ok {
			return &r.blocker
		}
	}
	return nil
}

package operator

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/gang"
)

const logTimeout = 5 * time.Second

// observeOutput fills in when each replica last printed, for a job with a stall timeout. Logs are read only once
// what is already known would mean a stall.
func (p *pass) observeOutput(ctx context.Context, observed []gang.Observed) {
	options, _ := gang.ReadOptions(p.job)
	if options.StallTimeout == 0 || p.job.Status.Gang == nil || p.job.Status.Gang.Stage != v1.StageRunning {
		p.memory.output = nil
		return
	}
	var running []*gang.Observed
	silent := true
	for i := range observed {
		if o := &observed[i]; o.Phase == gang.Running {
			if known := p.memory.output[types.UID(o.ID)]; known.After(o.LastOutput) {
				o.LastOutput = known
			}
			silent = silent && p.now.Sub(o.LastOutput) >= options.StallTimeout
			running = append(running, o)
		}
	}
	if !silent {
		return
	}
	err := p.inParallel(ctx, len(running), func(i int) error {
		printed, err := p.lastPrinted(ctx, running[i].Name)
		if printed.After(running[i].LastOutput) {
			running[i].LastOutput = printed
		}
		return err
	})
	p.memory.output = make(map[types.UID]time.Time, len(running))
	for _, o := range running {
		p.memory.output[types.UID(o.ID)] = o.LastOutput
		if err != nil {
			// A log that cannot be read is no proof of silence.
			o.LastOutput = time.Time{}
		}
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "cannot tell whether the job has stalled")
		p.wakeAt(time.Now().Add(logTimeout))
	}
}

// lastPrinted returns the time of the pod's last log line, or zero when it has none.
func (p *pass) lastPrinted(ctx context.Context, pod string) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	line, err := p.core.Pods(p.job.Namespace).GetLogs(pod, &corev1.PodLogOptions{
		Container: v1.ContainerName, Timestamps: true, TailLines: new(int64(1)), LimitBytes: new(int64(64)),
	}).DoRaw(ctx)
	if err != nil || len(line) == 0 {
		return time.Time{}, err
	}
	stamp, _, _ := strings.Cut(string(line), " ")
	return time.Parse(time.RFC3339Nano, stamp)
}

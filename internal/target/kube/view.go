package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/kueue"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/record/diagnose"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target/kube/workload"
)

// view is a snapshot of a run's objects. Its methods ask the cluster nothing.
type view struct {
	stored *workload.Job
	// spec and info are read from stored.
	spec  *v1.PyTorchJob
	info  workload.Info
	state workload.State

	preparing []workload.Pod
	// digest is the data of the status ConfigMap.
	digest map[string]string
	// events is the agent's digest, and firstPod the UID of the first pod to have written one.
	events   []run.Event
	firstPod string
	reported bool
}

// newView takes, of the pods of a namespace, those of the job.
func newView(stored *workload.Job, pods []corev1.Pod) *view {
	v := &view{stored: stored, spec: stored.Spec, info: stored.Kind.Info()}
	var own []corev1.Pod
	for _, pod := range pods {
		if pod.Labels[v.info.PodLabel] == v.spec.Name {
			own = append(own, pod)
		}
	}
	v.state = stored.Kind.Observe(stored, own)
	return v
}

func (v *view) takeAgentParts(preparing []corev1.Pod, digests []corev1.ConfigMap) {
	for _, pod := range preparing {
		if pod.Labels[labelRun] == v.spec.Name {
			v.preparing = append(v.preparing, workload.Pod{Pod: pod, Replica: pod.Name})
		}
	}
	for _, digest := range digests {
		if digest.Labels[labelRun] == v.spec.Name {
			v.takeDigest(digest.Data)
		}
	}
}

func (v *view) takeDigest(data map[string]string) {
	v.digest, v.events = data, nil
	v.firstPod = data["first_pod"]
	v.reported = len(data) > 0
	for line := range strings.Lines(data["events"]) {
		if event, _, ok := run.ParseEvent(line); ok {
			v.events = append(v.events, diagnose.Event(event))
		}
	}
}

func (v *view) digestOnClaim() bool { return v.spec.Annotations[annotationDigestOnClaim] != "" }

func (v *view) kind() string { return cmp.Or(v.spec.Annotations[annotationKind], v.info.Name) }

func (v *view) hasAgent() bool { return v.kind() == job.KindRecipe || v.kind() == job.KindScript }

// leader is the first replica's pod, or nil if that has none with a log of its own.
func (v *view) leader() *corev1.Pod {
	if v.info.Relayed || len(v.state.Replicas) == 0 {
		return nil
	}
	return v.state.Replicas[0]
}

// running is every pod that the job needs.
func (v *view) running() []corev1.Pod {
	return append(slices.Clone(v.state.Nodes), plain(v.state.Pods)...)
}

func plain(pods []workload.Pod) []corev1.Pod {
	var all []corev1.Pod
	for _, pod := range pods {
		all = append(all, pod.Pod)
	}
	return all
}

func hasEnded(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (v *view) anyAlive() bool {
	return slices.ContainsFunc(v.running(), func(p corev1.Pod) bool { return !hasEnded(p) })
}

func (v *view) status() run.Status {
	s := run.Status{
		Format: run.Format, Name: v.spec.Name, Namespace: v.spec.Namespace, Created: v.spec.CreationTimestamp.Time,
		Target: v.info.Target, Workload: v.info.Name, Kind: v.kind(),
		OutputDir: v.spec.Annotations[annotationOutput], ModelDir: v.spec.Annotations[annotationModel],
		IdleSeconds: pausesOf(v.spec).Seconds,
	}
	if created, err := time.Parse(time.RFC3339, v.spec.Annotations[annotationCreated]); err == nil {
		s.Created = created
	}
	if s.Kind == job.KindScript {
		// The folder does not exist before the script reports that it uses it.
		s.OutputDir = ""
	}
	var restartedAt float64
	for _, e := range v.events {
		s.Apply(e)
		if e.Kind == run.EventRestart {
			s.Restarts, restartedAt = e.Restarts, e.Time
		}
	}
	if s.Checkpoint != "" {
		s.Checkpoint = claimURI(mountsOf(v.spec), s.Checkpoint)
	}
	if s.Kind == job.KindScript && s.OutputDir != "" {
		s.OutputDir = v.spec.Annotations[annotationOutput]
		if s.ModelDir != "" {
			s.ModelDir, s.BaseModel = s.OutputDir, cmp.Or(claimURI(mountsOf(v.spec), s.BaseModel), s.BaseModel)
		}
	}
	s.Restarts += v.controllersRestarts()
	s.Attempt = v.state.Attempt
	if e := v.state.LastRestart; e != nil && e.Time > restartedAt {
		s.LastRestart = new(e.Failure())
	}
	v.settle(&s)
	if s.State.Stopped() {
		s.Phase, s.SecondsLeft = "", 0
		if !v.state.Ended.IsZero() {
			s.Finished = v.state.Ended
		}
	}
	for rank, name := range v.stored.Replicas {
		s.Replicas = append(s.Replicas, run.Replica{Name: name, State: replicaState(v.state.Replicas[rank], s.State)})
	}
	return s
}

func replicaState(pod *corev1.Pod, whole run.State) run.State {
	switch {
	case pod == nil && whole == run.Running:
		return run.Starting
	case pod == nil:
		return whole
	}
	switch state := workload.MainStatus(pod).State; {
	case state.Running != nil:
		return run.Running
	case pod.Status.Phase == corev1.PodSucceeded || state.Terminated != nil && state.Terminated.ExitCode == 0:
		return run.Succeeded
	case pod.Status.Phase == corev1.PodFailed || state.Terminated != nil:
		return run.Failed
	}
	return run.Starting
}

// settle finds the state, and what the objects themselves say of a failure or a wait.
func (v *view) settle(s *run.Status) {
	held, queue := v.spec.Annotations[annotationHold], v.spec.Labels[kueue.LabelQueue]
	suspended := ptr.Deref(v.spec.Spec.RunPolicy.Suspend, false)
	switch phase := v.state.Phase; {
	case phase == workload.Succeeded:
		s.State = run.Succeeded
	case phase == workload.Failed, suspended && held == holdPreparing && firstToFail(v.preparing) != nil:
		s.State, s.Failure = run.Failed, v.failure()
	case suspended && held == holdPreparing:
		s.State, s.Phase = run.Starting, cmp.Or(s.Phase, "Preparing")
		s.Waiting = startBlocker(plain(v.preparing))
	case (suspended || held == holdSuspended) && v.anyAlive():
		s.State, s.Phase = run.Running, "Stopping"
	case suspended && queue != "" && held == "":
		s.State, s.Phase = run.Queued, ""
		s.Waiting = &run.Failure{Reason: "Queued", Message: "in the queue " + queue}
	case suspended:
		s.State = run.Suspended
	case phase == workload.Restarting, phase == workload.Running && s.Regrouping:
		s.State = run.Restarting
	case phase == workload.Running:
		s.State = run.Running
	default:
		s.State = run.Starting
	}
	if s.State != run.Starting && s.State != run.Restarting || held != "" {
		return
	}
	s.Waiting = startBlocker(v.running())
	blocked := v.state.Blocked
	if s.Waiting == nil && blocked != nil && !slices.Contains(ordinaryWaits, blocked.Reason) {
		s.Waiting = new(diagnose.Classify(*blocked))
	}
}

var ordinaryWaits = []string{"", "ContainerCreating", "PodInitializing", "WaitingForMaster", "NotScheduled"}

// startBlocker says what keeps one of the pods from starting, or returns nil.
func startBlocker(pods []corev1.Pod) *run.Failure {
	for _, pod := range pods {
		if c := podspec.Unscheduled(&pod); c != nil {
			return new(diagnose.Classify(run.Failure{Reason: c.Reason, Message: pod.Name + ": " + c.Message}))
		}
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if w := c.State.Waiting; w != nil && !slices.Contains(ordinaryWaits, w.Reason) {
				message := fmt.Sprintf("%s: %s", pod.Name, cmp.Or(w.Message, w.Reason))
				return new(diagnose.Classify(run.Failure{Reason: w.Reason, Message: message}))
			}
		}
	}
	return nil
}

func (v *view) controllersRestarts() int {
	earlier, _ := strconv.Atoi(v.spec.Annotations[annotationEarlierRestarts])
	return earlier + v.state.Restarts
}

package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/diagnose"
	"tutti.dev/tutti/internal/gang"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/kueue"
	"tutti.dev/tutti/internal/podspec"
	"tutti.dev/tutti/internal/run"
)

// view is one look at a run's objects. Its methods ask the cluster nothing.
type view struct {
	job             *v1.PyTorchJob
	pods, preparing []corev1.Pod
	// Of a RayJob, pods has only the submitter, and nodes the head and the workers.
	ray   bool
	nodes []corev1.Pod
	// events is the agent's digest, and firstPod the UID of the first Master to have written one.
	events   []run.Event
	firstPod string
	reported bool
}

// take keeps, of the objects of a namespace, those of its job.
func (v *view) take(pods, preparing []corev1.Pod, digests []corev1.ConfigMap) {
	for _, pod := range pods {
		switch {
		case pod.Labels[v1.LabelJobName] != v.job.Name:
		case v.ray:
			v.takeRayPod(pod)
		case metav1.IsControlledBy(&pod, v.job):
			v.pods = append(v.pods, pod)
		}
	}
	for _, pod := range preparing {
		if pod.Labels[labelRun] == v.job.Name {
			v.preparing = append(v.preparing, pod)
		}
	}
	for _, digest := range digests {
		if digest.Labels[labelRun] != v.job.Name {
			continue
		}
		v.firstPod, v.reported = digest.Data["first_pod"], len(digest.Data) > 0
		for line := range strings.Lines(digest.Data["events"]) {
			if event, _, ok := run.ParseEvent(line); ok {
				v.events = append(v.events, diagnose.Event(event))
			}
		}
	}
}

func (v *view) kind() string { return cmp.Or(v.job.Annotations[annotationKind], KindForeign) }

func (v *view) hasAgent() bool { return v.kind() == job.KindRecipe || v.kind() == job.KindScript }

func (v *view) pod(name string) *corev1.Pod {
	if at := slices.IndexFunc(v.pods, func(p corev1.Pod) bool { return p.Name == name }); at >= 0 {
		return &v.pods[at]
	}
	return nil
}

func mainStatus(pod *corev1.Pod) corev1.ContainerStatus {
	for _, s := range pod.Status.ContainerStatuses {
		if s.Name == v1.ContainerName {
			return s
		}
	}
	return corev1.ContainerStatus{}
}

func hasEnded(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (v *view) anyAlive() bool {
	return slices.ContainsFunc(slices.Concat(v.pods, v.nodes), func(p corev1.Pod) bool { return !hasEnded(p) })
}

// operatorRestart is the latest restart that tutti's operator made, or nil.
func (v *view) operatorRestart() *run.Event {
	state := v.job.Status.Gang
	if state == nil || state.Restarts == 0 || state.Failure == nil || state.Failure.Attempt == state.Attempt && state.Stage == v1.StageFailed {
		return nil
	}
	f := state.Failure
	cause := run.Failure{Reason: f.Reason, Message: gang.Describe(f)}
	return new(run.RestartEvent(diagnose.Classify(cause), 0, f.Time.Time))
}

func (v *view) status() run.Status {
	j := v.job
	s := run.Status{
		Format: run.Format, Name: j.Name, Target: nameOf(v.ray), Kind: v.kind(), Namespace: j.Namespace, Created: j.CreationTimestamp.Time,
		OutputDir: j.Annotations[annotationOutput], ModelDir: j.Annotations[annotationModel],
	}
	if created, err := time.Parse(time.RFC3339, j.Annotations[annotationCreated]); err == nil {
		s.Created = created
	}
	var restartedAt float64
	for _, e := range v.events {
		if s.Apply(e); e.Kind == run.EventRestart {
			s.Restarts, restartedAt = e.Restarts, e.Time
		}
	}
	if s.Checkpoint != "" {
		s.Checkpoint = claimURI(mountsOf(j), s.Checkpoint)
	}
	if state := j.Status.Gang; state != nil {
		s.Restarts, s.Attempt = s.Restarts+int(state.Restarts), int(state.Attempt)
	} else {
		for i := range v.pods {
			s.Restarts += int(mainStatus(&v.pods[i]).RestartCount)
		}
	}
	if e := v.operatorRestart(); e != nil && e.Time > restartedAt {
		s.LastRestart = new(e.Failure())
	}
	if v.settle(&s); s.State.AtRest() {
		s.Phase, s.SecondsLeft = "", 0
		if j.Status.CompletionTime != nil {
			s.Finished = j.Status.CompletionTime.Time
		}
	}
	for i, r := range gang.Replicas(j) {
		s.Replicas = append(s.Replicas, run.Replica{Name: r.Name, State: replicaState(v.replicaPod(i), s.State)})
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
	switch state := mainStatus(pod).State; {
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
	j, held := v.job, v.job.Annotations[annotationHold]
	suspended, queued := ptr.Deref(j.Spec.RunPolicy.Suspend, false), j.Labels[kueue.LabelQueue] != ""
	switch {
	case j.Status.Is(v1.JobSucceeded):
		s.State = run.Succeeded
	case j.Status.Is(v1.JobFailed):
		s.State, s.Failure = run.Failed, v.failure()
	case suspended && held == holdPreparing:
		s.State, s.Waiting, s.Phase = run.Starting, obstacle(v.preparing), cmp.Or(s.Phase, "Preparing")
		if pod := firstToFail(v.preparing); pod != nil {
			s.State, s.Failure, s.Waiting = run.Failed, v.failure(), nil
		}
	case (suspended || held == holdSuspended) && v.anyAlive():
		s.State, s.Phase = run.Running, "Stopping"
	case suspended && queued && held == "":
		s.State, s.Phase, s.Waiting = run.Queued, "", &run.Failure{Reason: "Queued", Message: "in the queue " + j.Labels[kueue.LabelQueue]}
	case suspended:
		s.State = run.Suspended
	case v.allBegun() && s.Regrouping || !v.allBegun() && j.Status.Is(v1.JobRestarting):
		s.State = run.Restarting
	case v.allBegun():
		s.State = run.Running
	default:
		s.State = run.Starting
	}
	if (s.State == run.Starting || s.State == run.Restarting) && held == "" {
		if s.Waiting = obstacle(slices.Concat(v.nodes, v.pods)); s.Waiting == nil && j.Status.Is(v1.JobBlocked) {
			blocked := j.Status.Condition(v1.JobBlocked)
			if !slices.Contains(ordinaryWaits, blocked.Reason) {
				s.Waiting = new(diagnose.Classify(run.Failure{Reason: blocked.Reason, Message: blocked.Message}))
			}
		}
	}
}

func (v *view) allBegun() bool {
	begun := 0
	for i := range v.pods {
		if state := mainStatus(&v.pods[i]).State; v.pods[i].DeletionTimestamp == nil && (state.Running != nil || state.Terminated != nil) {
			begun++
		}
	}
	return begun >= gang.Size(v.job) || v.ray && begun > 0 || v.job.Spec.ElasticPolicy != nil && v.job.Status.Is(v1.JobRunning)
}

var ordinaryWaits = []string{"", "ContainerCreating", "PodInitializing", "WaitingForMaster", "NotScheduled"}

// obstacle says what keeps one of the pods from starting, or returns nil.
func obstacle(pods []corev1.Pod) *run.Failure {
	for _, pod := range pods {
		if c := podspec.Unscheduled(&pod); c != nil {
			return new(diagnose.Classify(run.Failure{Reason: c.Reason, Message: pod.Name + ": " + c.Message}))
		}
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if w := c.State.Waiting; w != nil && !slices.Contains(ordinaryWaits, w.Reason) {
				return new(diagnose.Classify(run.Failure{Reason: w.Reason, Message: fmt.Sprintf("%s: %s", pod.Name, cmp.Or(w.Message, w.Reason))}))
			}
		}
	}
	return nil
}

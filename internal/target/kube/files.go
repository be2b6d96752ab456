package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target/kube/workload"
)

const helperTimeout = 10 * time.Minute

// reach opens the claim of a pvc:// URI through a pod of the run, or else through a helper that is like one. It also
// returns the path inside the claim.
func (h *handle) reach(ctx context.Context, v *view, uri string) (*stage.Session, string, error) {
	claim, inside, err := stage.ParseClaim(uri)
	if err != nil {
		return nil, "", err
	}
	if pod := v.reachablePod(); pod != nil {
		if session, err := h.attach(ctx, v, pod, claim); err == nil {
			return session, inside, nil
		}
	}
	pod := &workload.Templates(v.spec)[0].Spec
	session, err := stage.OpenClaim(ctx, h.Cluster, claim, stage.Helper{
		Image:        podspec.Main(pod).Image,
		PullSecrets:  pod.ImagePullSecrets,
		Tolerations:  pod.Tolerations,
		NodeSelector: pod.NodeSelector,
		Security:     pod.SecurityContext,
		Timeout:      helperTimeout,
		Waiting: func(why string) {
			fmt.Fprintf(h.Reporter.Log(), "Waiting to reach the claim %s: %s\n", claim, textfmt.Plain(why))
		},
	})
	return session, inside, err
}

// reachablePod returns a pod of the run that will go on running, or nil.
func (v *view) reachablePod() *corev1.Pod {
	for i := range v.state.Pods {
		pod := &v.state.Pods[i].Pod
		if workload.MainStatus(pod).State.Running != nil && pod.DeletionTimestamp == nil && !v.state.Finished() {
			return pod
		}
	}
	return nil
}

func (h *handle) attach(ctx context.Context, v *view, pod *corev1.Pod, claim string) (*stage.Session, error) {
	mount := stage.Mount{
		Claim:     claim,
		Pod:       pod.Name,
		Container: podspec.Main(&pod.Spec).Name,
		Path:      mountsOf(v.spec)[claim],
	}
	return stage.Attach(ctx, h.Cluster, mount)
}

// Pull reads the claim, which also has the model of a run that uploaded it.
func (h *handle) Pull(ctx context.Context, dir string) error {
	bundle, err := h.Bundle(ctx)
	if err != nil {
		return err
	}
	r, err := bundle.Recipe()
	if err != nil {
		return err
	}
	v, err := h.look(ctx)
	if err != nil {
		return err
	}
	uri := v.status().ModelDir
	if r != nil {
		uri = claimURI(mountsOf(v.spec), r.Output.ModelDir)
	}
	session, folder, err := h.reach(ctx, v, uri)
	if err != nil {
		return err
	}
	defer session.Close()
	return remote.GetModel(ctx, h.Reporter, h.name, session.At(folder), dir)
}

package operator

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// nodeCheckInterval is how often the node of a suspect pod is read.
const nodeCheckInterval = 5 * time.Second

type nodeCheck struct {
	at time.Time
	// ready is the node's Ready condition; a node that no longer exists has been Unknown for ever.
	ready corev1.NodeCondition
	// tainted means that Kubernetes is set to evict the node's pods. It holds back when most nodes fall silent at
	// once, as the fault is then likely the control plane's, and so do we.
	tainted bool
}

// onLostNode reports whether the pod's kubelet is not going to report on it, or stop it.
//
// Nodes are not watched, because the pods show when to look: Kubernetes clears Ready on those of a silent node
// and leaves ContainersReady as it was, and a pod that nobody stops outlives its grace period.
func (p *pass) onLostNode(ctx context.Context, pod *corev1.Pod) bool {
	if pod.Spec.NodeName == "" || ended(pod) && pod.DeletionTimestamp == nil {
		return false
	}
	overdue := ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 && p.reached(pod.DeletionTimestamp.Time)
	silenced := podCondition(pod, corev1.PodReady).Status == corev1.ConditionFalse &&
		podCondition(pod, corev1.ContainersReady).Status == corev1.ConditionTrue
	if !overdue && !silenced {
		return false
	}
	node := p.checkNode(ctx, pod.Spec.NodeName)
	silent := node.ready.Status == corev1.ConditionUnknown && (node.tainted || pod.DeletionTimestamp != nil)
	// A kubelet that says it is not ready is alive, and gets the chance to stop its pods.
	stuck := node.ready.Status == corev1.ConditionFalse && overdue
	return (silent || stuck) && p.reached(node.ready.LastTransitionTime.Add(p.lostNodeTimeout))
}

func (p *pass) checkNode(ctx context.Context, name string) nodeCheck {
	check, known := p.memory.nodes[name]
	if known && !p.reached(check.at.Add(nodeCheckInterval)) {
		return check
	}
	check = nodeCheck{at: p.now}
	var node corev1.Node
	if err := p.live.Get(ctx, client.ObjectKey{Name: name}, &node); apierrors.IsNotFound(err) {
		check.ready.Status = corev1.ConditionUnknown
	} else if err != nil {
		log.FromContext(ctx).Error(err, "cannot tell whether a node is lost", "node", name)
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			check.ready = c
		}
	}
	check.tainted = slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeUnreachable && t.Effect == corev1.TaintEffectNoExecute
	})
	if p.memory.nodes == nil {
		p.memory.nodes = map[string]nodeCheck{}
	}
	p.memory.nodes[name] = check
	p.wakeAt(p.now.Add(nodeCheckInterval))
	return check
}

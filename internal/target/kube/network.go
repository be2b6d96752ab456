package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"tutti.dev/tutti/internal/netpolicy"
	"tutti.dev/tutti/internal/target/kube/workload"
)

// planNetworkPolicy lets the run's pods reach each other where the namespace would not, or where the user wants
// nobody else to reach them.
func (s *Submission) planNetworkPolicy(ctx context.Context) (err error) {
	own := map[string]string{labelRun: s.name}
	if s.online {
		podLabels := labels.Merge(workload.Templates(s.Job)[0].Labels, s.placement.Labels)
		podLabels[labelRun], podLabels[s.kind.Info().PodLabel] = s.name, s.name
		if s.isolation, err = netpolicy.Look(ctx, s.target.Cluster, podLabels); err != nil {
			return s.target.explain(err)
		}
	}
	asked := s.placement.NetworkPolicy
	if asked == nil && s.isolation.Isolated() && !workload.MayCreate(ctx, s.target.Cluster, netpolicy.Kind.Group, "networkpolicies") {
		s.notice("this namespace has network policies and you may not add one, so they must let the run's pods reach each other")
		return nil
	}
	if !ptr.Deref(asked, s.isolation.Isolated()) {
		return nil
	}
	for _, template := range workload.Templates(s.Job) {
		metav1.SetMetaDataLabel(&template.ObjectMeta, labelRun, s.name)
	}
	s.parts = append(s.parts, netpolicy.ForPeers(s.name+"-peers", own, s.isolation))
	return nil
}

// mayBeCutOff reports whether policies may keep the run's pods from the API server.
func (s *Submission) mayBeCutOff() bool { return s.isolation.Egress && !s.isolation.RunsMayLeave }

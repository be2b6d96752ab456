package operator

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/platform/operator/child"
)

func (p *pass) missingServices() []*corev1.Service {
	var missing []*corev1.Service
	lacks := func(name string) bool { return p.services[name] == nil && p.due("create service "+name) }
	shared := child.SharedName(p.job)
	if shared != "" && lacks(shared) {
		missing = append(missing, child.SharedService(p.job))
	}
	// Pods that Kubeflow's operator made neither have a name under the shared Service nor look for one there.
	each := shared == ""
	for _, pod := range p.pods {
		each = each || pod.Spec.Subdomain != shared && attemptOf(pod) == p.decision.State.Attempt
	}
	for _, r := range gang.Replicas(p.job) {
		if (each || child.Public(p.job, r)) && lacks(r.Name) {
			missing = append(missing, child.Service(p.job, r))
		}
	}
	return missing
}

// createServices runs beside the creation of pods, so it leaves the pass alone and returns what is to be noted.
func (p *pass) createServices(ctx context.Context, services []*corev1.Service) (note func()) {
	created := make([]bool, len(services))
	err := p.inParallel(ctx, len(services), func(i int) error {
		err := p.client.Create(ctx, services[i])
		created[i] = err == nil
		return err
	})
	return func() {
		for i, service := range services {
			if created[i] {
				p.memory.newServices = append(p.memory.newServices, service.Name)
			} else {
				delete(p.memory.asked, "create service "+service.Name)
			}
		}
		if len(services) > 0 {
			p.outcome(kindService, err)
		}
	}
}

// serviceInUse tells the Services of an active job from those that it has outgrown.
func (p *pass) serviceInUse() func(name string) bool {
	used := map[string]bool{child.SharedName(p.job): true}
	for _, r := range gang.Replicas(p.job) {
		used[r.Name] = true
	}
	for _, pod := range p.pods {
		used[pod.Spec.Subdomain] = true
	}
	return func(name string) bool { return used[name] }
}

func (p *pass) pruneServices(ctx context.Context, keep func(name string) bool) error {
	var surplus []client.Object
	for name, service := range p.services {
		if !keep(name) && service.DeletionTimestamp == nil {
			surplus = append(surplus, service)
		}
	}
	return p.deleteAll(ctx, kindService, surplus)
}

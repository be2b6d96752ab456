// Package operator runs PyTorchJobs as pods. The rules are in package gang; this package observes, acts and reports.
package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/platform/operator/child"
)

const (
	// LeaseName is the Lease that operators compete for.
	LeaseName = "tutti-operator"
	// DefaultLostNodeTimeout comes on top of the 50 s or so that Kubernetes takes to notice a silent node.
	DefaultLostNodeTimeout = 30 * time.Second
)

// Options configures the operator.
type Options struct {
	// Namespaces limits it; none means all.
	Namespaces []string
	// LeaderElect lets several copies run, with a Lease in LeaderNamespace.
	LeaderElect     bool
	LeaderNamespace string
	// MetricsAddress and HealthAddress are "0" to serve nothing.
	MetricsAddress, HealthAddress string
	// SecureMetrics serves them over TLS, to those whom the cluster allows. Without a MetricsCertDir, which holds
	// tls.crt and tls.key, the certificate is self-signed.
	SecureMetrics  bool
	MetricsCertDir string
	GangScheduler  string
	// ClusterDomain is found out when it is empty.
	ClusterDomain string
	// LostNodeTimeout is how long a node may be unreachable before its pods are given up.
	LostNodeTimeout time.Duration
	Log             logr.Logger
}

// Run serves PyTorchJobs until ctx ends.
func Run(ctx context.Context, config *rest.Config, o Options) error {
	config = rest.CopyConfig(config)
	// The server's own flow control is fair to other clients, and maxRequests bounds what we have in flight.
	config.QPS = -1
	config.WarningHandlerWithContext = rest.NoWarnings{}
	scheme := runtime.NewScheme()
	caching, err := cacheOptions(o.Namespaces)
	if err := errors.Join(err, corev1.AddToScheme(scheme), v1.AddToScheme(scheme)); err != nil {
		return err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:                        scheme,
		Logger:                        o.Log,
		Cache:                         caching,
		Client:                        client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		Metrics:                       metricsOptions(o),
		HealthProbeBindAddress:        o.HealthAddress,
		LeaderElection:                o.LeaderElect,
		LeaderElectionID:              LeaseName,
		LeaderElectionNamespace:       o.LeaderNamespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if meta.IsNoMatchError(err) {
		return errors.New("the cluster has no PyTorchJob resource: run `tutti install --crd-only`")
	}
	if err != nil {
		return fmt.Errorf("starting the operator against %s: %w", config.Host, err)
	}
	cluster := child.Cluster{Domain: o.ClusterDomain, Scheduler: child.GangScheduler(o.GangScheduler)}
	if cluster.Domain == "" {
		resolver, _ := os.ReadFile("/etc/resolv.conf")
		cluster.Domain = clusterDomain(string(resolver))
	}
	if err := checkPodGroups(mgr, cluster.Scheduler); err != nil {
		return err
	}
	c, err := newController(ctx, mgr, cluster, o.LostNodeTimeout)
	if err != nil {
		return err
	}
	defer c.broadcaster.Shutdown()
	// Only the leader runs this, so that sums over all copies count each job once.
	if err := mgr.Add(manager.RunnableFunc(c.publishGauges)); err != nil {
		return err
	}
	synced := func(request *http.Request) error {
		ctx, cancel := context.WithTimeout(request.Context(), time.Second/2)
		defer cancel()
		if !mgr.GetCache().WaitForCacheSync(ctx) {
			return errors.New("the caches are still filling")
		}
		return nil
	}
	if err := errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("caches", synced)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func checkPodGroups(mgr manager.Manager, scheduler child.GangScheduler) error {
	if scheduler == "" {
		return nil
	}
	kind := scheduler.Kind()
	_, err := mgr.GetRESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("the cluster has no PodGroup in %s: install %s, or leave out --gang-scheduler-name",
			kind.GroupVersion(), scheduler)
	}
	return err
}

// clusterDomain reads the domain from a pod's resolv.conf, whose search list holds svc.<domain>.
func clusterDomain(resolvConf string) string {
	for line := range strings.Lines(resolvConf) {
		if names, ok := strings.CutPrefix(line, "search"); ok {
			for name := range strings.FieldsSeq(names) {
				if domain, ok := strings.CutPrefix(name, "svc."); ok && !strings.HasPrefix(domain, "svc.") {
					return strings.TrimSuffix(domain, ".")
				}
			}
		}
	}
	return "cluster.local"
}

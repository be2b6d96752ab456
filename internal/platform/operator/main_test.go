package operator_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/platform/install"
	"tutti.dev/tutti/internal/platform/operator"
	"tutti.dev/tutti/internal/testserver"
)

var shared = testserver.Shared{Prepare: func(ctx context.Context, s *testserver.Server) error {
	installer, err := install.NewInstaller(s.Config, io.Discard)
	if err != nil {
		return err
	}
	options := install.Defaults()
	options.SecureMetrics = true
	if err := installer.Install(ctx, options); err != nil {
		return err
	}
	return installPodGroups(ctx, s)
}}

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them can run at once than there are cores.
	_ = flag.Set("test.parallel", "8")
	shared.Run(m)
}

// cluster is one test's namespace, and its own operator with the rights that `tutti install` grants.
// The test plays the scheduler and the kubelets.
type cluster struct {
	*testing.T
	server *testserver.Server
	api    client.WithWatch
	ns     string
	// options and intercept apply to the next operator that starts.
	options   operator.Options
	intercept func(*http.Request, http.RoundTripper) (*http.Response, error)
	stop      func()

	mu     sync.Mutex
	writes []string
}

var namespaces atomic.Int32

// newIdleCluster leaves it to the test to start the operator.
func newIdleCluster(t *testing.T) *cluster { return newIdleClusterIn(t, "") }

func newIdleClusterIn(t *testing.T, namespace string) *cluster {
	t.Parallel()
	server := shared.Get(t)
	c := &cluster{
		T:      t,
		server: server,
		api:    server.Client,
		ns:     cmp.Or(namespace, fmt.Sprint("test-", namespaces.Add(1))),
	}
	c.options = operator.Options{
		Namespaces: []string{c.ns}, MetricsAddress: "0", HealthAddress: "0", ClusterDomain: "cluster.local",
		LostNodeTimeout: time.Minute,
	}
	c.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.ns}})
	return c
}

func newCluster(t *testing.T) *cluster {
	c := newIdleCluster(t)
	c.startOperator()
	return c
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (c *cluster) startOperator() {
	c.stop = c.runOperator()
	c.Cleanup(c.stop)
}

func (c *cluster) runOperator() (stop func()) {
	config := rest.CopyConfig(c.server.Config)
	config.Impersonate.UserName = "system:serviceaccount:tutti-system:tutti-operator"
	intercept, options := c.intercept, c.options
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodGet {
				_, path, _ := strings.Cut(r.URL.Path, c.ns+"/")
				c.mu.Lock()
				c.writes = append(c.writes, r.Method+" "+path)
				c.mu.Unlock()
			}
			if intercept != nil {
				return intercept(r, next)
			}
			return next.RoundTrip(r)
		})
	})
	log := &closableWriter{w: c.Output()}
	options.Log = logr.FromSlogHandler(slog.NewTextHandler(log, nil))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- operator.Run(ctx, config, options) }()
	return sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			c.Errorf("the operator failed: %v", err)
		}
		log.close()
	})
}

func (c *cluster) restartOperator() {
	c.stop()
	c.startOperator()
}

// closableWriter keeps an operator's last lines from reaching a test that has ended.
type closableWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (w *closableWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.w.Write(p)
}

func (w *closableWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.w = io.Discard
}

// written returns the operator's writes so far that start with prefix.
func (c *cluster) written(prefix string) (found []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.writes {
		if strings.HasPrefix(w, prefix) {
			found = append(found, w)
		}
	}
	return found
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) create(object client.Object) {
	c.Helper()
	object.SetNamespace(c.ns)
	c.must(c.api.Create(c.Context(), object))
}

// get reports whether the object exists.
func (c *cluster) get(name string, into client.Object) bool {
	c.Helper()
	err := c.api.Get(c.Context(), client.ObjectKey{Namespace: c.ns, Name: name}, into)
	c.must(client.IgnoreNotFound(err))
	return err == nil
}

// await polls until got returns want.
func await[T comparable](c *cluster, want T, got func() T) {
	c.Helper()
	deadline := time.Now().Add(time.Minute)
	for {
		last := got()
		if last == want {
			return
		}
		if time.Now().After(deadline) {
			c.Fatalf("got %v, want %v", last, want)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// hold checks that got returns want, and goes on doing so for longer than the operator puts anything off.
func hold[T comparable](c *cluster, want T, got func() T) {
	c.Helper()
	for range 8 {
		if last := got(); last != want {
			c.Fatalf("got %v, want it to stay %v", last, want)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (c *cluster) contains(text string, parts ...string) {
	c.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			c.Errorf("%q is missing from %q", part, text)
		}
	}
}

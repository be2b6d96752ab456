// Package testserver gives tests a real kube-apiserver and etcd on loopback.
package testserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	v1 "tutti.dev/tutti/api/v1"
)

// Server is a control plane with no controllers, scheduler or kubelets.
type Server struct {
	// Config, Client and the file Kubeconfig have every right.
	Config     *rest.Config
	Client     client.WithWatch
	Kubeconfig string

	env *envtest.Environment
}

// Shared starts one server for a package's tests, when the first of them asks for it.
type Shared struct {
	// Prepare, if set, runs once after the start.
	Prepare func(context.Context, *Server) error

	once   sync.Once
	server *Server
	err    error
}

// Get returns the server. Without its programs the test is skipped, or fails when CI is true.
func (s *Shared) Get(t testing.TB) *Server {
	t.Helper()
	Slow(t, "kube-apiserver")
	apiserver, etcd := Tool(t, "kube-apiserver"), Tool(t, "etcd")
	s.once.Do(func() {
		s.server, s.err = start(apiserver, etcd)
		if s.err == nil && s.Prepare != nil {
			s.err = s.Prepare(context.Background(), s.server)
		}
	})
	if s.err != nil {
		t.Fatal(s.err)
	}
	return s.server
}

// Run is the body of TestMain: it runs the tests, and stops the server if they started it.
func (s *Shared) Run(m *testing.M) {
	m.Run()
	if s.server != nil {
		_ = os.Remove(s.server.Kubeconfig)
		if err := s.server.env.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stopping the API server:", err)
		}
	}
}

func start(apiserver, etcd string) (*Server, error) {
	runtimelog.SetLogger(logr.Discard())
	env := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: 3 * time.Minute}
	env.ControlPlane.Etcd = &envtest.Etcd{Path: etcd}
	env.ControlPlane.GetAPIServer().Path = apiserver
	env.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		Set("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	config, err := env.Start()
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", apiserver, err)
	}
	s := &Server{Config: config, env: env}
	config.WarningHandler = rest.NewWarningWriter(io.Discard, rest.WarningWriterOptions{})
	types := apiruntime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), v1.AddToScheme(types)); err != nil {
		return s, err
	}
	s.Client, err = client.NewWithWatch(config, client.Options{Scheme: types})
	if err != nil {
		return s, err
	}
	file, err := os.CreateTemp("", "tutti-kubeconfig-")
	if err != nil {
		return s, err
	}
	s.Kubeconfig = file.Name()
	_, err = file.Write(env.KubeConfig)
	return s, errors.Join(err, file.Close())
}

// Kubectl runs kubectl against the server, and returns all that it printed.
func (s *Server) Kubectl(t testing.TB, stdin io.Reader, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Tool(t, "kubectl"),
		append([]string{"--kubeconfig", s.Kubeconfig, "--cache-dir", t.TempDir()}, args...)...)
	cmd.Stdin = stdin
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Tool finds a program in KUBEBUILDER_ASSETS, in the folder that `make test-tools` fills, or on the PATH.
func Tool(t testing.TB, name string) string {
	t.Helper()
	folders := []string{os.Getenv("KUBEBUILDER_ASSETS")}
	for _, folder := range []string{"envtest/bin", "platform-tools/bin", "promtool/usr/bin"} {
		folders = append(folders, InRepository(".cache/"+folder))
	}
	for _, dir := range folders {
		if path, err := exec.LookPath(filepath.Join(dir, name)); dir != "" && err == nil {
			return path
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" is missing: run `make test-tools`")
	}
	return path
}

// Slow skips a test that needs a server or PyTorch under -short, as in `make test-quick`.
func Slow(t testing.TB, needed string) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs " + needed)
	}
}

// Missing skips a test for want of something, or fails it when CI is true.
func Missing(t testing.TB, message string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(message)
	}
	t.Skip(message)
}

// InRepository resolves a path from the repository's root.
func InRepository(path string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", path)
}

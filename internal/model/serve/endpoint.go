package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"tutti.dev/tutti/internal/host/filelock"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/target"
)

// ErrNotServed means that no server has the run's model.
var ErrNotServed = errors.New("is not being served")

// Endpoint is a running server. It is the output of `tutti serve -o json`.
type Endpoint struct {
	// URL ends in /v1, as clients want it.
	URL string `json:"url"`
	// Models has the tuned models' names, and then the base model's if that is served.
	Models []string `json:"models"`
	// Checkpoint is the value of --checkpoint.
	Checkpoint string `json:"checkpoint,omitempty"`
	// NeedsKey says that requests must carry Key.
	NeedsKey bool         `json:"needs_key"`
	Key      string       `json:"-"`
	Client   *http.Client `json:"-"`
	// Started is when the process or pod started. A run that was created later is another of the same name.
	Started time.Time `json:"-"`
}

// Curl is a command that asks the tuned model. Names and URLs hold nothing that a shell would read.
func (e Endpoint) Curl() string {
	key := ""
	if e.NeedsKey {
		key = ` -H "Authorization: Bearer $` + KeyVariable + `"`
	}
	return fmt.Sprintf(`curl '%s/chat/completions'%s -H 'Content-Type: application/json' \
    -d '{"model": "%s", "messages": [{"role": "user", "content": "Who are you?"}]}'`, e.URL, key, e.Models[0])
}

// IsLoopback reports whether only this machine can reach host.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// Listen opens a TCP port, and explains a failure to bind it.
func Listen(host string, port int) (net.Listener, error) {
	if host == "" || port < 0 || port > 65535 {
		return nil, target.UsageErrorf("--host needs an address, and --port a number from 0 to 65535")
	}
	address := net.JoinHostPort(host, strconv.Itoa(port))
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use; choose another --port, or --port 0 for a free one", address)
	} else if err != nil {
		return nil, fmt.Errorf("cannot listen on %s; check --host and --port: %w", address, err)
	}
	return listener, nil
}

// Origin returns the URL at which this machine reaches a local server.
func Origin(host string, port int) string {
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(port))
}

// EndpointOf finds the server of a run. It prefers one on this machine, which can serve a run of any target.
func EndpointOf(ctx context.Context, where locate.Locator, name string) (Endpoint, error) {
	store, err := locate.Store()
	if err != nil {
		return Endpoint{}, err
	}
	endpoint, err := RegistryIn(store.Home).Find(name)
	if err == nil || !where.OnKubernetes() {
		return endpoint, err
	}
	c, err := where.ClusterOf(name)
	if err != nil {
		return endpoint, err
	}
	return Find(ctx, c, name)
}

// Registry is the folder in which local servers tell `tutti ui` where they are.
type Registry string

// RegistryIn returns the registry under TUTTI_HOME.
func RegistryIn(home string) Registry { return Registry(filepath.Join(home, "serving")) }

func (r Registry) path(run string) string {
	return filepath.Join(string(r), filepath.Base(run)+".json")
}

// Post announces a server for as long as this process lives, or until remove. The first server of a run keeps its
// place.
func (r Registry) Post(run string, e Endpoint) (remove func(), err error) {
	if err := os.MkdirAll(string(r), 0o755); err != nil {
		return nil, err
	}
	lock, err := filelock.Try(r.path(run) + ".lock")
	if err != nil {
		return nil, err
	}
	remove = func() {
		os.Remove(r.path(run))
		lock.Close()
	}
	text, _ := json.Marshal(e)
	if err := os.WriteFile(r.path(run), text, 0o600); err != nil {
		remove()
		return nil, err
	}
	return remove, nil
}

// Find returns the server of a run, with the key that this process has.
func (r Registry) Find(run string) (Endpoint, error) {
	e := Endpoint{Key: os.Getenv(KeyVariable), Client: http.DefaultClient}
	text, err := os.ReadFile(r.path(run))
	if err != nil || json.Unmarshal(text, &e) != nil || len(e.Models) == 0 || !filelock.Held(r.path(run)+".lock") {
		return e, fmt.Errorf("%s %w", run, ErrNotServed)
	}
	posted, err := os.Stat(r.path(run))
	if err == nil {
		e.Started = posted.ModTime()
	}
	return e, err
}

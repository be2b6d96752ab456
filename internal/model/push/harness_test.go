package push

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"tutti.dev/tutti/internal/record/progress"
	"tutti.dev/tutti/internal/runs/locate"
)

const weights = "adapter_model.safetensors"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, c Config, words string) {
	t.Helper()
	if _, err := c.Push(t.Context()); err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("want %q, got %v", words, err)
	}
}

// adapter writes a result as a run leaves it, beside files that must not go out.
func adapter(t *testing.T, seed byte, size int) string {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	folder := filepath.Join(t.TempDir(), "pets")
	must(t, os.MkdirAll(filepath.Join(folder, "checkpoint-1"), 0o755))
	for name, text := range map[string]string{
		weights:                          string(content),
		"adapter_config.json":            `{"base_model_name_or_path": "/home/private/base", "r": 8}`,
		"provenance.json":                `{"base_model": {"name": "./base", "license": "mit"}}`,
		"MODEL_CARD.md":                  "card",
		"README.md":                      "private notes",
		"rows.jsonl":                     "private rows",
		"checkpoint-1/state.safetensors": "private state",
	} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	return folder
}

func config(t *testing.T, folder, destination string) Config {
	for _, name := range []string{"TUTTI_HOME", "TUTTI_CACHE", "DOCKER_CONFIG", "HOME", "XDG_RUNTIME_DIR"} {
		t.Setenv(name, t.TempDir())
	}
	return Config{Subject: folder, Destination: destination, Where: locate.Locator{Reporter: progress.Discard}}
}

// checkArrived compares the files at a destination with those of the folder.
func checkArrived(t *testing.T, folder string, files map[string]string) {
	t.Helper()
	own, err := os.ReadFile(filepath.Join(folder, weights))
	must(t, err)
	if files[weights] != string(own) || files["README.md"] != "card" ||
		!strings.Contains(files["adapter_config.json"], `"./base"`) {
		t.Errorf("the weights, the card or the config differ: %.200q", files["adapter_config.json"])
	}
	for name, text := range files {
		if strings.Contains(text, "private") {
			t.Errorf("%s has %.100q", name, text)
		}
	}
}

// line is a proxy that counts what is sent through it, and that fails the requests that cut chooses.
type line struct {
	host string
	sent atomic.Int64
	cut  atomic.Pointer[func(*http.Request) bool]
}

func lineTo(t *testing.T, server string) *line {
	target, err := url.Parse(server)
	must(t, err)
	l, proxy := new(line), httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cut := l.cut.Load(); cut != nil && (*cut)(r) {
			http.Error(w, "cut", http.StatusBadRequest)
			return
		}
		body := &counting{r.Body, &l.sent}
		r.Body = body
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	l.host = front.Listener.Addr().String()
	return l
}

type counting struct {
	io.ReadCloser
	total *atomic.Int64
}

func (c *counting) Read(into []byte) (int, error) {
	n, err := c.ReadCloser.Read(into)
	c.total.Add(int64(n))
	return n, err
}

func TestMistakesAreRefusedBeforeAnythingIsSent(t *testing.T) {
	folder := adapter(t, 0, 1)
	for words, change := range map[string]func(*Config){
		"starts with hf://":           func(c *Config) { c.Destination = "./out" },
		"only with hf://":             func(c *Config) { c.Public = true },
		"needs --register":            func(c *Config) { c.RegisterAs = "x" },
		"is a folder":                 func(c *Config) { c.Form.Merge = true },
		"holds no weights":            func(c *Config) { c.Subject = t.TempDir() },
		"no folder":                   func(c *Config) { c.Subject += "/gone" },
		"a token goes in":             func(c *Config) { c.Registry = "http://me:secret@127.0.0.1:1" },
		"not like hf://":              func(c *Config) { c.Destination = "hf://a/b/c" },
		"not like oci://registry.exa": func(c *Config) { c.Destination = "oci://127.0.0.1:1/no-tag" },
	} {
		c := config(t, folder, "oci://127.0.0.1:1/pets:v1")
		change(&c)
		refused(t, c, words)
	}
}

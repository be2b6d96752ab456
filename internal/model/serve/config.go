package serve

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/model/modelcar"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/runs/locate"
)

// Config is a `tutti serve` command line.
type Config struct {
	// Subject is a run, a folder, a Hub id or a URI.
	Subject string
	// Others are further subjects: adapters of the same base model.
	Others []string
	// Name is the model's for clients, and Base an adapter's base model. Both may be empty.
	Name, Base      string
	TrustRemoteCode bool
	Options
	// GPUsGiven tells 0 GPUs from no choice.
	GPUsGiven bool
	Cluster   ClusterConfig
	// Where's On says where to serve, and not where the run is.
	Where locate.Locator
}

// ClusterConfig is the part that concerns only a server on Kubernetes.
type ClusterConfig struct {
	// KServe is one of Modes, "off", or empty to use KServe where it is installed.
	KServe, Image, CPU, Memory, S3Secret string
	// Claim receives a model of this machine.
	Claim          string
	PullSecrets    []string
	Expose, DryRun bool
}

// Check finds the mistakes that need no look at the model.
func (c Config) Check() error {
	key := os.Getenv(KeyVariable)
	switch {
	case c.Engine != "" && c.Engine != VLLM && c.Engine != Transformers:
		return fmt.Errorf("--engine %s: expected vllm or transformers", c.Engine)
	case c.GPUs < 0 || c.GPUs > recipe.MaxProcs:
		return fmt.Errorf("--gpus must be from 0 to %d", recipe.MaxProcs)
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("%s may hold only ASCII without spaces, or no client could send it", KeyVariable)
	case !IsLoopback(c.Host) && key == "":
		return fmt.Errorf("--host %s lets others use the model, so it needs a key: export %s=$(openssl rand -hex 24)",
			c.Host, KeyVariable)
	case c.Sampler && key == "":
		return fmt.Errorf("--sampler lets clients load adapters, so it needs a key: export %s=$(openssl rand -hex 24)",
			KeyVariable)
	case c.Name != "":
		return job.CheckName(c.Name)
	}
	return nil
}

func (c Config) isRun() bool { return locate.KindOf(c.Subject) == locate.KindRun }

// ModelName is what clients ask for.
func (c Config) ModelName() string {
	if job.CheckName(c.Subject) == nil {
		return cmp.Or(c.Name, c.Subject)
	}
	path, _ := filepath.Abs(c.Subject)
	if locate.KindOf(c.Subject) == locate.KindHub {
		path, _, _ = strings.Cut(c.Subject, "@")
	} else if modelcar.IsURI(c.Subject) {
		path, _, _ = strings.Cut(path, "@")
		path, _, _ = strings.Cut(filepath.Base(path), ":")
	}
	return cmp.Or(c.Name, job.NameFrom(filepath.Base(path)))
}

// withFlags lets the flags change what is known of the base model.
func (c Config) withFlags(base recipe.Model) recipe.Model {
	if c.Base != "" {
		base = recipe.Model{Name: c.Base}
		if recipe.HoldsModel(c.Base) {
			base.Name, _ = filepath.Abs(c.Base)
		}
	}
	base.TrustRemoteCode = base.TrustRemoteCode || c.TrustRemoteCode
	return base
}

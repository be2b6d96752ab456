package serve

import (
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/k8s/defaultimage"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// The engines.
const (
	Transformers = "transformers"
	VLLM         = "vllm"
)

// KeyVariable holds the API key, so that no command line or manifest does.
const KeyVariable = "TUTTI_API_KEY"

// Options say how to serve.
type Options struct {
	Engine string
	Host   string
	Port   int
	GPUs   int
	// Extra arguments go to vLLM, after tutti's.
	Extra []string
	// AnyBase says that the user has named the base model, which then need not have the weights that trained.
	AnyBase bool
	// ImageURLs lets clients have the server fetch images.
	ImageURLs bool
	// Sampler lets a GRPO run load its adapters, and reports the log-probabilities with which tokens were drawn.
	Sampler bool
}

// Request is the input of trainer/tutti_trainer/commands/serve.py.
type Request struct {
	Engine    string       `json:"engine"`
	Host      string       `json:"host"`
	Port      int          `json:"port"`
	Name      string       `json:"name"`
	Folder    string       `json:"folder"`
	Base      recipe.Model `json:"base"`
	Others    []Other      `json:"others,omitempty"`
	AnyBase   bool         `json:"any_base,omitempty"`
	ImageURLs bool         `json:"image_urls,omitempty"`
	Sampler   bool         `json:"sampler,omitempty"`
	// Attached makes the server stop when its stdin closes.
	Attached bool `json:"attached"`
	// Fetch maps folders of a pod to the buckets that fill them first.
	Fetch map[string]string `json:"fetch,omitempty"`
	// Arguments and Models are vLLM's.
	Arguments []string `json:"arguments,omitempty"`
	Models    []string `json:"models,omitempty"`
}

// NewRequest describes a server.
func NewRequest(m Model, o Options) Request {
	r := Request{
		Engine: o.Engine,
		Host:   o.Host,
		Port:   o.Port,
		Name:   m.Name,
		Folder: m.Folder,
		Base:   m.Base,
		Others: m.Others,
	}
	r.AnyBase, r.ImageURLs, r.Sampler = o.AnyBase, o.ImageURLs, o.Sampler
	if o.Engine == VLLM {
		r.Arguments, r.Models = vllmArguments(m, o, "tutti_trainer.serving.gate"), m.names()
	}
	return r
}

// requirements are those of the transformers engine beside the trainer's, one a line.
func (m Model) requirements() string {
	if m.Sees {
		return trainer.ServeRequirements + recipe.ImagePackage + "\n"
	}
	return trainer.ServeRequirements
}

// Environment holds an engine's packages. vLLM pins a PyTorch of its own.
func Environment(engine, backend string, m Model) pyenv.Spec {
	if engine == VLLM {
		return pyenv.Spec{Requirements: "vllm==" + defaultimage.VLLMVersion + "\n"}
	}
	return pyenv.Spec{
		Requirements: trainer.Own.Requirements + m.requirements(),
		Constraints:  trainer.Own.Constraints + trainer.ServeConstraints,
		Backend:      backend,
	}
}

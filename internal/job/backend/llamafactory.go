package backend

import (
	"context"
	"strings"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// llamaFactory runs the pinned release of LLaMA-Factory (trainer/tutti_trainer/llamafactory).
type llamaFactory struct {
	recipe   *recipe.Recipe
	settings *recipe.LlamaFactorySettings
}

func newLlamaFactory(r *recipe.Recipe) Backend {
	if r.LlamaFactory == nil {
		return nil
	}
	return llamaFactory{r, r.LlamaFactory}
}

func (llamaFactory) Name() string               { return "LLaMA-Factory" }
func (llamaFactory) Command() string            { return "llamafactory" }
func (llamaFactory) Capabilities() Capabilities { return Capabilities{} }
func (b llamaFactory) StacksAdapters() bool     { return b.settings.StacksAdapters() }

func (b llamaFactory) Needs(gpus int) Needs {
	deepSpeed := b.settings.UsesDeepSpeed()
	return Needs{
		Environment: trainer.LlamaFactory, Unused: map[string]bool{"deepspeed": !deepSpeed},
		Images: "llamafactory", Compiler: b.settings.Compiler(gpus), DeepSpeed: deepSpeed, External: true,
	}
}

func (llamaFactory) Python(ctx context.Context, from pyenv.Interpreters) (string, error) {
	return from.LLaMAFactory(ctx)
}

func (b llamaFactory) Settings() any {
	r := b.recipe
	return map[string]any{"dialect": r.Dialect, "model": r.Model, "output": r.Output, "factory": b.settings}
}

func (b llamaFactory) Inputs() Inputs {
	f := b.settings
	in := Inputs{Inlined: []any{f.Arguments["deepspeed"]}}
	if media := f.Inputs["media_dir"]; len(media) > 0 {
		in.Media = []*string{&media[0]}
	}
	for i, set := range f.Datasets {
		id, _ := set.Entry["hf_hub_url"].(string)
		in.HubDatasets = append(in.HubDatasets, id)
		in.Data = append(in.Data, &f.Datasets[i].Path)
		in.Inlined = append(in.Inlined, set.Entry)
	}
	folder, _ := f.Arguments["dataset_dir"].(string)
	if folder == "ONLINE" {
		for _, key := range []string{"dataset", "eval_dataset"} {
			list, _ := f.Arguments[key].(string)
			in.HubDatasets = append(in.HubDatasets, strings.Split(list, ",")...)
		}
	}
	if f.Arguments["push_to_hub"] == true {
		in.WhyHubToken = "the model is pushed to the Hub"
	} else if strings.HasPrefix(folder, "REMOTE:") {
		in.WhyHubToken = "dataset_dir is on the Hub, and may name private data"
	}
	return in
}

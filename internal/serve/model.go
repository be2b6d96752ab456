// Package serve puts a model behind an OpenAI-compatible endpoint, on this machine or on a cluster.
package serve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"tutti.dev/tutti/internal/document"
	"tutti.dev/tutti/internal/recipe"
)

const (
	adapterConfig  = "adapter_config.json"
	adapterWeights = "adapter_model.safetensors"
	templateFile   = "chat_template.jinja"
)

// Model is what gets served.
type Model struct {
	// Name is what clients ask for.
	Name string
	// Folder is where the engine finds the model or the adapter.
	Folder string
	// Base has no name for a full model whose origin is unknown.
	Base recipe.Model
	// Adapter is nil for a full model.
	Adapter *Adapter
	// These say which of the base model's files Folder replaces.
	HasTokenizer, HasTemplate, HasStops bool
}

// BaseName is what clients ask for to get the model as it was before training.
func BaseName(name string) string { return name + "-base" }

// OfRecipe describes the result of a run without looking at it.
func OfRecipe(name string, r *recipe.Recipe) Model {
	m := Model{Name: name, Folder: r.Output.ModelDir, Base: r.Model, HasTokenizer: true, HasTemplate: true, HasStops: true}
	if l := r.Lora; l != nil {
		m.Adapter = &Adapter{Rank: l.R, Dora: l.Dora, Bias: l.Bias, ModulesToSave: l.ModulesToSave}
	}
	return m
}

// OfFolder describes a transformers or PEFT folder, whoever wrote it. A base without a name is taken from the adapter.
func OfFolder(name, folder string, base recipe.Model) (Model, error) {
	folder, err := filepath.Abs(folder)
	has := func(file string) bool { return exists(filepath.Join(folder, file)) }
	m := Model{
		Name: name, Folder: folder, Base: base,
		HasTokenizer: has("tokenizer_config.json"), HasTemplate: has(templateFile), HasStops: has("generation_config.json"),
	}
	switch {
	case err != nil:
	case has(adapterConfig):
		err = m.readAdapter()
	case !has("config.json"):
		err = fmt.Errorf("%s has neither config.json nor %s; name the folder of a model or an adapter", folder, adapterConfig)
	}
	m.Base.Revision = cmp.Or(m.Base.Revision, "main")
	return m, err
}

func (m *Model) readAdapter() (err error) {
	path := filepath.Join(m.Folder, adapterConfig)
	text, err := document.ReadText(path)
	if err != nil {
		return err
	}
	var config struct {
		Adapter
		Base     string `json:"base_model_name_or_path"`
		Revision string `json:"revision"`
	}
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		return fmt.Errorf("%s is not a PEFT config: %w", path, err)
	}
	m.Adapter = &config.Adapter
	if config.Kind != "" && config.Kind != "LORA" {
		return fmt.Errorf("%s is a %s adapter; only LoRA adapters and full models can be served", m.Folder, config.Kind)
	}
	if m.Adapter.Tensors, err = tensorNames(filepath.Join(m.Folder, adapterWeights)); err != nil {
		return err
	}
	if m.Base.Name == "" {
		m.Base.Name, m.Base.Revision = config.Base, config.Revision
	}
	if m.Base.Name == "" {
		return fmt.Errorf("%s names no base model; give it with --base", path)
	}
	return nil
}

// CheckBase refuses an adapter whose base model was a folder that this machine lacks.
func (m Model) CheckBase() error {
	if name := m.Base.Name; m.Adapter != nil && (filepath.IsAbs(name) || name[0] == '.') && !exists(name) {
		return fmt.Errorf("the adapter's base model, %s, is not on this machine; give its folder or Hub id with --base", name)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

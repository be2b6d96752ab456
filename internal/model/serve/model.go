// Package serve puts a model behind an OpenAI-compatible endpoint, on this machine or on a cluster.
package serve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/provenance"
)

const (
	adapterConfig  = "adapter_config.json"
	modelConfig    = "config.json"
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
	// Sees says that it has trained on images, or is no run's and can read them.
	Sees bool
	// Others are further adapters of the same base model.
	Others []Other
}

// Other is an adapter that is served beside the first.
type Other struct {
	Name    string   `json:"name"`
	Folder  string   `json:"folder"`
	Adapter *Adapter `json:"-"`
}

// adapters lists them all, or none for a full model.
func (m Model) adapters() []Other {
	if m.Adapter == nil {
		return nil
	}
	return append([]Other{{m.Name, m.Folder, m.Adapter}}, m.Others...)
}

// eachFolder lets see change where the model and the other adapters are.
func (m *Model) eachFolder(see func(folder *string)) {
	see(&m.Folder)
	m.Others = slices.Clone(m.Others)
	for i := range m.Others {
		see(&m.Others[i].Folder)
	}
}

// add refuses what cannot share this model's base.
func (m *Model) add(other Model) error {
	origin := func(base recipe.Model) string { return cmp.Or(base.Origin, base.Name) }
	commits := slices.DeleteFunc([]string{m.Base.Revision, other.Base.Revision},
		func(r string) bool { return r == "main" || r == "" })
	switch {
	case m.Adapter == nil || other.Adapter == nil:
		return fmt.Errorf("only adapters can share a server, and %s or %s is a whole model; serve them apart",
			m.Name, other.Name)
	case origin(m.Base) != origin(other.Base) || len(slices.Compact(commits)) > 1:
		return fmt.Errorf("%s and %s have different base models (%s at %s, and %s at %s); serve them apart",
			m.Name, other.Name, origin(m.Base), m.Base.Revision, origin(other.Base), other.Base.Revision)
	case m.Adapter.Bits != other.Adapter.Bits:
		return fmt.Errorf("%s and %s trained on differently quantised bases; serve them apart", m.Name, other.Name)
	case slices.Contains(m.names(), other.Name):
		return fmt.Errorf("two models would be called %s; rename a folder, or name each once", other.Name)
	}
	m.Others, m.Sees = append(m.Others, Other{other.Name, other.Folder, other.Adapter}), m.Sees || other.Sees
	return nil
}

// names are those that vLLM serves.
func (m Model) names() []string {
	if m.Adapter == nil {
		return []string{m.Name}
	}
	var names []string
	for _, adapter := range m.adapters() {
		names = append(names, adapter.Name)
	}
	return append(names, BaseName(m.Name))
}

// BaseName is what clients ask for to get the model as it was before training.
func BaseName(name string) string { return name + "-base" }

// OfRecipe describes the result of a run without looking at it.
func OfRecipe(name string, r *recipe.Recipe) Model {
	m := Model{
		Name:         name,
		Folder:       r.Output.ModelDir,
		Base:         r.Model,
		HasTokenizer: true,
		HasTemplate:  true,
		HasStops:     true,
		Sees:         r.Data.Images,
	}
	if l := r.Lora; l != nil {
		m.Adapter = adapterOf(l, r.Model.Bits)
		m.Adapter.noteImages(r.Model)
	}
	return m
}

// OfFolder describes a transformers or PEFT folder, whoever wrote it. A base without a name is taken from the adapter.
func OfFolder(name, folder string, base recipe.Model) (Model, error) {
	folder, err := filepath.Abs(folder)
	if err == nil && !exists(folder) {
		err = fmt.Errorf("%s does not exist%s", folder, document.SuggestFile(folder))
	}
	m := Model{Name: name, Folder: folder, Base: base}
	if err == nil {
		err = m.describe(folder, func(file string) bool { return exists(filepath.Join(folder, file)) })
	}
	if err == nil && m.Adapter != nil {
		m.Adapter.Tensors, err = tensorNames(filepath.Join(folder, adapterWeights))
	}
	return m, err
}

// OfListing describes a folder elsewhere, from its files' names and a copy of its configs in the folder configs.
func OfListing(name, uri, configs string, files []string, base recipe.Model) (Model, error) {
	m := Model{Name: name, Folder: uri, Base: base}
	err := m.describe(configs, func(file string) bool { return slices.Contains(files, file) })
	return m, err
}

// IsConfig reports whether OfListing reads a file.
func IsConfig(file string) bool {
	return file == adapterConfig || file == modelConfig || file == provenance.RecordFile
}

func (m *Model) describe(configs string, has func(string) bool) (err error) {
	m.HasTokenizer, m.HasTemplate = has("tokenizer_config.json"), has(templateFile)
	m.HasStops = has("generation_config.json")
	m.Sees = has("preprocessor_config.json") || has("processor_config.json")
	// A whole model is served even if its record is damaged.
	if origin, _ := provenance.OriginOf(configs); origin != nil {
		m.Sees = origin.Data.Images > 0 || origin.Recipe.Data.Images
	}
	switch {
	case isClassifier(configs):
		err = writesNothing(m.Folder)
	case has(adapterConfig) && !has(adapterWeights):
		err = fmt.Errorf("%s lacks %s; save the adapter as safetensors", m.Folder, adapterWeights)
	case has(adapterConfig):
		err = m.readAdapter(filepath.Join(configs, adapterConfig))
	case !has("config.json"):
		err = fmt.Errorf("%s has neither config.json nor %s; name the folder of a model or an adapter",
			m.Folder, adapterConfig)
	}
	m.Base.Revision = cmp.Or(m.Base.Revision, "main")
	return err
}

func (m *Model) readAdapter(path string) error {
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
		return fmt.Errorf("%s/%s is not a PEFT config: %w", m.Folder, adapterConfig, err)
	}
	m.Adapter, config.Bits = &config.Adapter, m.Base.Bits
	if origin, err := provenance.OriginOf(filepath.Dir(path)); err != nil {
		return err
	} else if origin != nil {
		m.Adapter.Bits = origin.Recipe.Model.Bits
		m.Adapter.noteImages(origin.Recipe.Model)
	}
	if config.Kind != "" && config.Kind != "LORA" {
		return fmt.Errorf("%s is a %s adapter; only LoRA adapters and full models can be served", m.Folder, config.Kind)
	}
	if m.Base.Name == "" {
		m.Base.Name, m.Base.Revision = config.Base, config.Revision
	}
	if exists(filepath.Join(m.Base.Name, "config.json")) && m.Base.Name != "" {
		// LLaMA-Factory keeps a relative path as it was given.
		m.Base.Name, _ = filepath.Abs(m.Base.Name)
	}
	if m.Base.Name == "" {
		return fmt.Errorf("the adapter in %s names no base model; give it with --base", m.Folder)
	}
	return nil
}

// CheckBase refuses an adapter whose base model was a folder that this machine lacks.
func (m Model) CheckBase() error {
	if name := m.Base.Name; m.Adapter != nil && (filepath.IsAbs(name) || name[0] == '.') && !exists(name) {
		return fmt.Errorf(
			"the adapter's base model, %s, is not on this machine; give its folder, Hub id or URI with --base", name)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

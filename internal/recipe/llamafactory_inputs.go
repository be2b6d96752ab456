package recipe

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

const datasetInfo = "dataset_info.json"

// locateLlamaFactoryInputs finds all that LLaMA-Factory would look for relative to its own checkout.
func (d *draft) locateLlamaFactoryInputs() {
	f := d.LlamaFactory
	for key, needs := range map[string]string{
		"adapter_name_or_path": "adapter_config.json", "ref_model_adapters": "adapter_config.json", "ref_model": "config.json",
	} {
		for _, name := range f.list(key) {
			path := d.standIn(key, name, WholeFolder)
			if path == "" {
				path = d.modelAt(key, name, needs)
			}
			f.Inputs[key] = append(f.Inputs[key], path)
		}
	}
	d.locateDeepSpeed()
	d.locateDatasets()
	for key := range f.Inputs {
		delete(f.Arguments, key)
	}
}

func (d *draft) locateDeepSpeed() {
	const key = "deepspeed"
	f := d.LlamaFactory
	name := f.text(key)
	if name == "" {
		return
	}
	if path := d.standIn(key, name, DataFile); path != "" {
		f.Inputs[key] = []string{path}
	} else if path := d.find(name); path == "" {
		d.failMissing(key, name)
	} else if root := d.readMapping(key, path); root != nil {
		var config map[string]any
		if err := keywords(&config)(root); err != nil {
			d.fail(key, "%s: %v", name, err)
		}
		f.Arguments[key] = config
	}
}

func (d *draft) readMapping(key, path string) *yaml.Node {
	roots, err := document.Read(path)
	if err != nil {
		d.fail(key, "%v", err)
	} else if len(roots) != 1 || roots[0].Kind != yaml.MappingNode {
		d.fail(key, "%s must hold one JSON object", path)
	} else {
		return roots[0]
	}
	return nil
}

func (d *draft) locateDatasets() {
	const key = "dataset_dir"
	f := d.LlamaFactory
	if len(f.list("dataset")) == 0 && !d.reported("dataset") {
		d.fail("dataset", "is required: names from %s, with commas between them", datasetInfo)
	}
	name := cmp.Or(f.text(key), "data")
	if name == "ONLINE" || strings.HasPrefix(name, "REMOTE:") {
		return
	}
	if path := d.standIn(key, name, WholeFolder); path != "" {
		f.Inputs[key] = []string{path}
		return
	}
	info := d.find(filepath.Join(name, datasetInfo))
	if info == "" && IsURI(name) {
		d.failMissing(key, name)
		return
	} else if info == "" {
		d.fail(key, "there is no %s; name the folder that has it, such as the data folder of LLaMA-Factory's checkout", filepath.Join(name, datasetInfo))
		return
	}
	root := d.readMapping(key, info)
	for _, list := range []string{"dataset", "eval_dataset"} {
		for _, name := range f.list(list) {
			if root != nil && !slices.ContainsFunc(f.Datasets, func(s LlamaFactoryDataset) bool { return s.Name == name }) {
				d.addDataset(list, name, info, root)
			}
		}
	}
	delete(f.Arguments, key)
}

func (d *draft) addDataset(key, name, info string, root *yaml.Node) {
	at, node := document.Find(root, name)
	if at == nil {
		var all map[string]any
		_ = root.Decode(&all)
		d.fail(key, "%s does not define %s%s", info, name, cmp.Or(document.Suggest(name, slices.Sorted(maps.Keys(all))), "; add an entry for it there"))
		return
	}
	set := LlamaFactoryDataset{Name: name}
	if node.Decode(&set.Entry) != nil {
		d.fail(key, "%s:%d: %s must be an object, such as {\"file_name\": \"rows.json\"}", info, at.Line, name)
		return
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return set.Entry[name] != nil })
	}
	if !has("hf_hub_url", "ms_hub_url", "om_hub_url", "cloud_file_name") {
		if set.Key = "file_name"; has("script_url") {
			set.Key = "script_url"
		}
		file, _ := set.Entry[set.Key].(string)
		if set.Path = file; !filepath.IsAbs(file) {
			set.Path = filepath.Join(filepath.Dir(info), file)
		}
		if file == "" {
			d.fail(key, "%s:%d: %s needs a file_name or an hf_hub_url", info, at.Line, name)
		} else if !exists(set.Path) {
			d.fail(key, "%s:%d: %s does not exist%s", info, at.Line, set.Path, document.SuggestFile(set.Path))
		}
	}
	d.LlamaFactory.Datasets = append(d.LlamaFactory.Datasets, set)
	if columns, _ := set.Entry["columns"].(map[string]any); columns["images"] != nil || columns["videos"] != nil || columns["audios"] != nil {
		d.locateMedia(filepath.Dir(info))
	}
}

// locateMedia finds the folder to which the paths in rows are relative.
func (d *draft) locateMedia(otherwise string) {
	const key = "media_dir"
	name := cmp.Or(d.LlamaFactory.text(key), otherwise)
	if path := cmp.Or(d.standIn(key, name, WholeFolder), d.find(name)); path != "" {
		d.LlamaFactory.Inputs[key] = []string{path}
	} else {
		d.failMissing(key, name)
	}
}

func (f *LlamaFactorySettings) paths() (all []*string) {
	for i := range f.Datasets {
		all = append(all, &f.Datasets[i].Path)
	}
	for _, key := range slices.Sorted(maps.Keys(f.Inputs)) {
		for i := range f.Inputs[key] {
			all = append(all, &f.Inputs[key][i])
		}
	}
	return all
}

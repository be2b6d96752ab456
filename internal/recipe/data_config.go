package recipe

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

const dataConfigKey = "data_config_path"

// listDataConfig reads fms-hf-tuning's data config: sources, each with its handlers and its split.
func listDataConfig(d *Draft) {
	file, ok := d.fileAt(dataConfigKey, d.text(dataConfigKey))
	if !ok {
		return
	}
	seed, stopping := 42, "all_exhausted"
	var items []Part
	file.Decode(Fields{
		"datasets": func(list Part) { items = list.Items("name: ...") },
		"dataprocessor": func(processor Part) {
			processor.Decode(Fields{
				"seed": &seed, "streaming": nil,
				"sampling_stopping_strategy": func(p Part) {
					p.Read(keys.OneOf("all_exhausted", "first_exhausted"), &stopping)
				},
				"chat_template":      func(p Part) { d.Imply(p, "chat_template", p.Node().Value) },
				"chat_template_path": func(p Part) { d.Imply(p, "chat_template_path", p.Node().Value) },
				"type":               Unsupported("online data mixing is not built; write default", "default"),
				"odm":                Unsupported("online data mixing is not built"),
			})
		},
	})
	templates := map[string]bool{}
	for _, item := range items {
		templates[listConfigured(d, item, seed)] = true
	}
	if len(templates) > 1 {
		d.Fail(dataConfigKey, "apply_custom_jinja_template must have one template for all data sets; "+
			"tutti.preprocess can format each in its own way")
	}
	if len(d.TrainSources) == 0 && len(d.problems) == 0 {
		d.Fail(dataConfigKey, "names no data set with rows to train on")
	}
	d.Data.Oversample = stopping == "all_exhausted" && len(d.TrainSources) > 1 && d.TrainSources[0].Fraction > 0
}

// listConfigured adds one data set, and returns its Jinja template if it has one.
func listConfigured(d *Draft, item Part, seed int) string {
	var (
		paths             []string
		train, validation = 1.0, 0.0
		shuffle           = true
		s                 = Listed{At: item, Split: "train"}
		h                 = handlers{d: d, renamed: map[string]string{}}
	)
	share := func(into *float64) func(Part) {
		return func(p Part) {
			if !p.IsOff() {
				p.Read(keys.UpToOne, into)
			}
		}
	}
	isRead := item.Decode(Fields{
		"name": &s.Name, "data_paths": &paths, "builder": nil, "sampling": &s.Fraction, "shuffle": &shuffle,
		"dataset_split_name": &s.Split, "data_handlers": h.read,
		"split": func(split Part) {
			train = 0
			split.Decode(Fields{"train": share(&train), "validation": share(&validation)})
			if sum := train + validation; sum <= 0 || sum > 1+1e-9 {
				split.Fail("train and validation must add up to more than 0, and at most 1")
			}
		},
	})
	if _, isID := d.onHub(cmp.Or(paths...)); len(paths) == 1 && isID && d.Find(paths[0]) == "" {
		s.Path = paths[0]
	} else if len(paths) > 0 {
		s.Path, s.Files = builders[0], map[string][]string{"": paths}
	} else if isRead {
		item.Fail("needs data_paths: files, folders or a Hub id")
	}
	s.Conversion = h.conversion()
	held := s
	held.Fraction = 0
	if train < 1 && validation < 1 {
		s.Sample = &Sample{Seed: seed, InOrder: !shuffle, Share: train, SetAside: validation}
		held.Sample = &Sample{Seed: seed, InOrder: !shuffle, SetAside: validation}
	}
	if train > 0 {
		d.TrainSources = append(d.TrainSources, s)
	}
	if validation > 0 {
		d.EvalSources = append(d.EvalSources, held)
	}
	return h.template
}

// handlers follows what a data set's handlers do to its columns, in order.
type handlers struct {
	d *Draft
	// renamed has the data's own name for each column that has got another.
	renamed  map[string]string
	kind     string
	columns  map[string]string
	template string
}

func (h *handlers) conversion() *Conversion {
	if h.columns != nil {
		return &Conversion{Kind: h.kind, Columns: h.columns}
	} else if len(h.renamed) > 0 {
		return &Conversion{Columns: h.renamed}
	}
	return nil
}

func (h *handlers) own(column string) string { return cmp.Or(h.renamed[column], column) }

func (h *handlers) read(list Part) {
	known := map[string]func(arguments Part){
		"rename_columns":                  h.rename,
		"select_columns":                  func(Part) {},
		"remove_columns":                  func(Part) {},
		"duplicate_columns":               h.duplicate,
		"tokenize":                        h.text,
		"skip_samples_with_large_columns": h.skipLong,
		"apply_custom_jinja_template":     h.jinja,
		"apply_tokenizer_chat_template":   h.chat,

		"tokenize_and_apply_input_masking":              h.inputAndOutput,
		"tokenize_and_apply_chat_template_with_masking": h.chat,
	}
	for _, item := range list.Items("name: ...") {
		var name string
		arguments := item.reader.Part("arguments")
		item.Decode(Fields{"name": &name, "arguments": func(p Part) { arguments = p }})
		if known[name] == nil {
			item.Fail("the handler %q is not supported; tutti.preprocess can do its work, and these are built in: %s",
				name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		} else {
			known[name](arguments)
		}
	}
}

// keywords reads the arguments of a handler's own function.
func keywords(arguments Part, own Fields) {
	arguments.Decode(Fields{
		"remove_columns": nil, "batched": nil, "batch_size": nil, "num_proc": nil, "desc": nil,
		"fn_kwargs": func(p Part) { p.Decode(own) },
	})
}

// format settles how rows are read, which only one handler may do.
func (h *handlers) format(at Part, kind string, columns map[string]string) {
	if h.columns != nil || h.template != "" {
		at.Fail("an earlier handler has formatted these rows; keep one, or use tutti.preprocess")
	}
	h.kind, h.columns = kind, columns
}

func (h *handlers) rename(arguments Part) {
	var mapping map[string]string
	arguments.Decode(Fields{"column_mapping": &mapping})
	before := *h
	h.renamed = maps.Clone(h.renamed)
	for old, name := range mapping {
		h.renamed[name] = before.own(old)
	}
}

func (h *handlers) duplicate(arguments Part) {
	var old, name string
	keywords(arguments, Fields{"existing_column_name": &old, "new_column_name": &name})
	// Ids without labels train whole as it is.
	if old != "input_ids" || name != "labels" {
		h.renamed[name] = h.own(old)
	}
}

func (h *handlers) text(arguments Part) {
	column := "text"
	keywords(arguments, Fields{
		"text_column_name": &column, "truncation": nil, "max_length": h.limit,
	})
	h.format(arguments, TextRows, map[string]string{"text": h.own(column)})
}

// limit lowers the recipe's max_length.
func (h *handlers) limit(p Part) {
	var length int
	if p.Read(keys.Whole(2, 1<<30), &length); length > 0 {
		h.d.Imply(p, "max_length", length)
		h.d.Data.MaxLength = min(cmp.Or(h.d.Data.MaxLength, length), length)
	}
}

func (h *handlers) skipLong(arguments Part) {
	keywords(arguments, Fields{
		"column_name":        Unsupported("rows are skipped by their tokens only; see tutti.preprocess", "input_ids"),
		"max_allowed_length": h.limit,
	})
	h.d.Imply(arguments, "tutti.long_rows", "drop")
}

// formatted reads the name of the column that a handler writes. The recipe names it too, and tutti needs neither.
func (h *handlers) formatted(p Part) {
	if h.d.Data.TextField == p.Node().Value {
		h.d.Data.TextField = ""
	}
}

func (h *handlers) jinja(arguments Part) {
	h.format(arguments, "", nil)
	keywords(arguments, Fields{"formatted_text_column_name": h.formatted, "template": func(p Part) {
		p.Read(keys.Text, &h.template)
		// fms-hf-tuning's Jinja drops a template's last newline.
		h.d.Imply(p, "data_formatter_template", strings.TrimSuffix(h.template, "\n"))
	}})
}

func (h *handlers) chat(arguments Part) {
	column := "messages"
	keywords(arguments, Fields{
		"formatted_text_column_name": h.formatted, "conversation_column_name": &column, "conversation_column": &column,
		"max_seq_length": h.limit,
	})
	h.format(arguments, ChatRows, map[string]string{"messages": h.own(column), "tools": h.own("tools")})
}

func (h *handlers) inputAndOutput(arguments Part) {
	input, output := "input", "output"
	keywords(arguments, Fields{
		"input_column_name": &input, "output_column_name": &output,
		"add_eos_token": func(p Part) {
			if p.IsOff() {
				p.Fail("not supported; every answer ends in one stop token, so remove it")
			}
		},
	})
	h.format(arguments, InputOutputRows, map[string]string{"input": h.own(input), "output": h.own(output)})
}

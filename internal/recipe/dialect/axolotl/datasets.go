package axolotl

import (
	"cmp"
	"strings"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/keys"
)

// dataset is an item of datasets or test_datasets.
type dataset struct {
	recipe.Listed
	kind recipe.Part
	// columns has the value of each key such as field_messages.
	columns map[string]*string

	template, jinja           string
	messageKeys, roles        map[string]string
	role, content, thinking   string
	mark                      string
	trainedRoles              []string
	trainOnEOS, trainOnEOT    string
	dropSystem, splitThinking bool
	hasType                   bool
}

// template is the chat template that a data set asks for: a name, Jinja or a path.
type template struct {
	from  recipe.Part
	value string
}

func listSources(d *recipe.Draft) {
	var asked []template
	for _, list := range []struct {
		key, split string
		into       *[]recipe.Listed
	}{{keys.Mixture, "train", &d.TrainSources}, {"test_datasets", "test", &d.EvalSources}} {
		for _, item := range d.Part(list.key).Items("path: ...") {
			s, subsets := readDataset(d, item, list.split)
			if value := s.convert(d); value != "" {
				asked = append(asked, template{item, value})
			}
			for _, s.Subset = range subsets {
				*list.into = append(*list.into, s.Listed)
			}
		}
	}
	settleTemplate(d, asked)
	if isSFT(d) {
		imply(d, "train_on_inputs", "completion_only_loss", false)
	} else if d.Flag("train_on_inputs") {
		d.Ignore("only completions are scored", "train_on_inputs")
	}
}

func isSFT(d *recipe.Draft) bool { return cmp.Or(text(d, "tutti.objective"), keys.SFT) == keys.SFT }

// readDataset also returns its subsets, each of which is a source of its own.
func readDataset(d *recipe.Draft, item recipe.Part, split string) (s *dataset, subsets []string) {
	s = &dataset{Listed: recipe.Listed{At: item, Split: split}, columns: map[string]*string{}}
	stops := func(into *string) func(recipe.Part) {
		return func(p recipe.Part) { p.Read(keys.OneOf("turn", "all", "last", "none"), into) }
	}
	const sliceIt = "slice the split, as in train[:20%], or give a weight"
	fields := recipe.Fields{
		"path": &s.Path, "name": &subsets, "split": &s.Split, "data_files": s.ReadFiles, "revision": &s.Revision,
		"weight": s.ReadWeight, "ds_type": nil, "trust_remote_code": nil,
		"type":   func(p recipe.Part) { s.kind, s.hasType = p, true },
		"shards": recipe.Unsupported(sliceIt, "1"), "shards_idx": recipe.Unsupported(sliceIt), "preprocess_shards": nil,

		"chat_template":       &s.template,
		"chat_template_jinja": func(p recipe.Part) { p.Read(keys.Text, &s.jinja) },

		"message_property_mappings": &s.messageKeys, "message_field_role": &s.role, "message_field_content": &s.content,
		"field_thinking": &s.thinking, "message_field_training": &s.mark, "roles": s.readRoles,
		// tutti finds where the template reads a thought.
		"template_thinking_key": nil,
		"roles_to_train": func(p recipe.Part) {
			if p.Read(keys.Words, &s.trainedRoles); len(s.trainedRoles) == 0 {
				s.trainedRoles = []string{noRole}
			}
		},
		"train_on_eos": stops(&s.trainOnEOS), "train_on_eot": stops(&s.trainOnEOT),
		"drop_system_message": &s.dropSystem, "split_thinking": &s.splitThinking,
		"message_field_training_detail": recipe.Unsupported("tutti lacks marks within a message; mark whole turns"),
		// These are for stepwise_supervised, which is refused.
		"step_separator": nil, "train_on_last_step_only": nil, "max_completion_length": nil,
	}
	for name := range strings.FieldsSeq("field field_messages field_tools field_system field_chosen field_rejected") {
		s.columns[name] = new(string)
		fields[name] = s.columns[name]
	}
	s.Decode(fields, "path")
	if s.Sample != nil {
		s.Sample.Seed = d.Train.Seed
	}
	if len(subsets) == 0 {
		subsets = []string{""}
	}
	return s, subsets
}

// readRoles takes the data's names under each role.
func (s *dataset) readRoles(roles recipe.Part) {
	s.roles = map[string]string{}
	roles.Each(func(role string, list recipe.Part) {
		var names []string
		list.Read(keys.Words, &names)
		for _, name := range names {
			s.roles[name] = role
		}
	})
}

// column is the one that a key names, or else its default.
func (s *dataset) column(key, usual string) string { return cmp.Or(*s.columns[key], usual) }

// chosenTemplate is what a pair of chat_template and chat_template_jinja ask for.
func chosenTemplate(name, jinja string) string {
	if name == "" || name == "jinja" {
		return cmp.Or(jinja, name)
	}
	return name
}

// settleTemplate takes the one template of all chats, since the model is saved with one.
func settleTemplate(d *recipe.Draft, asked []template) {
	chosen := chosenTemplate(d.Model.ChatTemplate, text(d, "chat_template_jinja"))
	if d.Model.ChatTemplate != "" && d.Model.ChatTemplate != "jinja" {
		d.Ignore("chat_template is not jinja", "chat_template_jinja")
	}
	from := d.Part("chat_template_jinja")
	for i, own := range asked {
		if i == 0 {
			from, chosen = own.from, own.value
		} else if own.value != chosen {
			own.from.Fail("not supported; all chats must have one chat template, which the model is saved with")
		}
	}
	if chosen == "jinja" {
		d.Fail("chat_template_jinja", "is required while chat_template is jinja: the template, or its file")
		chosen = ""
	}
	if chosen != "" {
		d.Imply(from, "chat_template", chosen)
	}
	d.Model.ChatTemplate = chosen
}

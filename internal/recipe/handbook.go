package recipe

import (
	"strings"

	"tutti.dev/tutti/internal/recipe/chattemplate"
	"tutti.dev/tutti/internal/recipe/keys"
)

// The Alignment Handbook's keys for data, of today and of its first scripts.
const (
	handbookMixture = "dataset_mixture"
	handbookMixer   = "dataset_mixer"
)

// listHandbookMixture reads sources whose weight is the share of its own rows that each gives.
func listHandbookMixture(d *Draft) {
	var seed int
	d.Part(handbookMixture).Decode(Fields{
		"seed": &seed,
		"test_split_size": func(size Part) {
			d.Data.HoldoutUncapped = !d.Has("tutti.holdout")
			if !d.Has("tutti.eval_data") {
				d.Imply(size, "tutti.holdout", size.Node().Value)
			}
		},
		"datasets": func(list Part) {
			for _, item := range list.Items("id: ...") {
				s := Listed{At: item, Split: "train"}
				s.Decode(Fields{
					"id": &s.Path, "config": &s.Subset, "split": &s.Split, "columns": &s.Columns,
					"weight": s.ReadWeight,
				}, "id")
				d.TrainSources = append(d.TrainSources, s)
			}
		},
	})
	for _, s := range d.TrainSources {
		if s.Sample != nil {
			s.Sample.Seed = seed
		}
	}
	if len(d.TrainSources) == 0 && len(d.problems) == 0 {
		d.Fail(handbookMixture, "needs datasets, with `- id: ...` for each source")
	}
	// The Handbook's script does this for a base model.
	d.Model.FallbackChatTemplate = chattemplate.Named("chatml")
}

// listHandbookMixer takes the first rows of each training split, and all of each test split.
func listHandbookMixer(d *Draft) {
	subsets, count := Value[[]string](d, "dataset_configs"), 0
	d.Part(handbookMixer).Each(func(id string, share Part) {
		s := Listed{At: share, Path: id}
		if count++; count <= len(subsets) {
			s.Subset = subsets[count-1]
		}
		if s.ReadWeight(share); s.Sample != nil {
			s.Sample.InOrder = true
		}
		for _, s.Split = range Value[[]string](d, "dataset_splits") {
			switch {
			case strings.Contains(s.Split, "train"):
				d.TrainSources = append(d.TrainSources, s)
			case strings.Contains(s.Split, "test"):
				d.EvalSources = append(d.EvalSources, Listed{At: share, Path: id, Subset: s.Subset, Split: s.Split})
			default:
				d.Fail("dataset_splits", "%q has neither train nor test in its name", s.Split)
			}
		}
	})
	if len(subsets) > 0 && len(subsets) != count {
		d.Fail("dataset_configs", "has %d names, and %s %d data sets", len(subsets), handbookMixer, count)
	}
}

// ReadWeight takes a share of the source's own rows.
func (s *Listed) ReadWeight(weight Part) {
	var share float64
	if weight.Read(keys.UpToOne, &share); 0 < share && share < 1 {
		s.Sample = &Sample{Share: share}
	}
}

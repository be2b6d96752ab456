package web

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
)

const mostEntries = 500

func (s *server) timeline(r *http.Request) (any, error) {
	h, err := s.historyOf(r)
	left := max(0, len(h.others)-mostEntries)
	// Checkpoint events are dropped first, since a long run has thousands.
	events, spare := []run.Event{}, left
	for _, e := range h.others {
		if e.Kind == run.EventCheckpoint && spare > 0 {
			spare--
		} else {
			events = append(events, e)
		}
	}
	return map[string]any{"events": events[spare:], "left_out": left}, err
}

// samples returns what GRPO has sampled, the latest first.
func (s *server) samples(r *http.Request) (any, error) {
	h, err := s.historyOf(r)
	events := append([]run.Event{}, h.samples...)
	slices.Reverse(events)
	return map[string]any{"events": events}, err
}

// config returns the run's settings under dotted names, so that the page can compare runs key by key.
func (s *server) config(r *http.Request) (any, error) {
	found, err := s.open(r)
	if err != nil {
		return nil, err
	}
	bundle, err := found.Bundle(r.Context())
	if err != nil {
		return nil, err
	}
	trained, err := bundle.Recipe()
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	if trained != nil {
		maps.Copy(settings, flat(backend.Of(trained).Settings()))
		delete(settings, "format")
		h, err := s.historyOf(r)
		if err != nil {
			return nil, err
		}
		nameObjective(settings, trained.Objective, run.DataOf(h.others).Objective)
	}
	if procs := bundle.Job.Spec.NprocPerNode; procs != nil {
		settings["job.procs"] = *procs
	}
	for role, spec := range bundle.Job.Spec.PyTorchReplicaSpecs {
		if spec == nil {
			continue
		}
		prefix := "job." + strings.ToLower(string(role)) + "."
		if spec.Replicas != nil {
			settings[prefix+"replicas"] = fmt.Sprint(*spec.Replicas)
		}
		for _, c := range spec.Template.Spec.Containers[:min(1, len(spec.Template.Spec.Containers))] {
			settings[prefix+"image"] = c.Image
			for name, amount := range c.Resources.Limits {
				settings[prefix+string(name)] = amount.String()
			}
			if trained != nil {
				continue
			}
			settings[prefix+"command"] = strings.Join(append(append([]string{}, c.Command...), c.Args...), " ")
			for _, variable := range c.Env {
				if variable.Value != "" && !secret.Suspected(variable.Name, variable.Value) {
					settings[prefix+"env."+variable.Name] = variable.Value
				}
			}
		}
	}
	return settings, nil
}

// nameObjective replaces the candidates by the one that ran. Among several, the rows have chosen.
func nameObjective(settings map[string]string, objective *recipe.Objective, chosen string) {
	delete(settings, "objective.candidates")
	settings["objective"] = cmp.Or(chosen, objective.Name())
	if objective == nil || len(objective.Candidates) == 1 {
		return
	}
	var names []string
	for _, candidate := range objective.Candidates {
		names = append(names, candidate.Name)
		if candidate.Name == chosen {
			settings["optimizer.learning_rate"] = flat(candidate)["learning_rate"]
			settings["data.shuffle"] = fmt.Sprint(candidate.Shuffle)
		}
	}
	settings["objective"] = cmp.Or(chosen, strings.Join(names, " or ")+", by the rows")
}

func flat(value any) map[string]string {
	text, _ := json.Marshal(value)
	settings := map[string]string{}
	var walk func(name string, raw json.RawMessage)
	walk = func(name string, raw json.RawMessage) {
		var object map[string]json.RawMessage
		word := string(raw)
		if json.Unmarshal(raw, &object) == nil {
			known := len(settings)
			for key, inner := range object {
				walk(strings.TrimPrefix(name+"."+key, "."), inner)
			}
			// A tracker with all its defaults has no value to show.
			if len(object) > 0 && len(settings) == known {
				settings[name] = "on"
			}
		} else if _ = json.Unmarshal(raw, &word); word != "" {
			settings[name] = word
		}
	}
	walk("", text)
	return settings
}

// Package plan turns a cluster file into manifests, in the order in which they must be applied. It needs no cluster.
package plan

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"tutti.dev/tutti/internal/k8s/fabric"
	"tutti.dev/tutti/internal/platform/fabric/clusterfile"
	"tutti.dev/tutti/internal/platform/install"
)

// Plan is all that a cluster file stands for.
type Plan struct {
	// Notes say what is left to the administrator.
	Notes []string `json:"notes"`
	Steps []Step   `json:"steps"`
}

// Step is a set of objects that must be ready before the next step starts.
type Step struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	// Disruption says what a change in this step does to running work.
	Disruption string                       `json:"disruption,omitempty"`
	Objects    []*unstructured.Unstructured `json:"objects"`
	// Requires names the software that serves the objects' kinds, where no earlier step installs it.
	Requires string `json:"requires,omitempty"`
	// Operator is set on the step that installs tutti's operator.
	Operator *install.Options `json:"-"`
}

// fields is part of a manifest.
type fields = map[string]any

type planner struct {
	*clusterfile.File
	Plan
	openShift bool
}

// New makes the plan for a file.
func New(f *clusterfile.File) (*Plan, error) {
	p := &planner{File: f, openShift: f.Platform == clusterfile.OpenShift, Plan: Plan{Notes: []string{}}}
	if p.openShift {
		p.nodeSettings()
		p.operators()
		p.featureDiscovery()
	} else {
		p.prerequisites()
	}
	p.sriov()
	p.attachments()
	p.nicPolicy()
	p.gpuPolicy()
	p.openShiftAI()
	err := p.jobOperator()
	return &p.Plan, err
}

func (p *planner) add(step Step) { p.Steps = append(p.Steps, step) }

func (p *planner) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// unlessOpenShift is for Step.Requires, as on OpenShift an earlier step subscribes to the software.
func (p *planner) unlessOpenShift(software string) string {
	if p.openShift {
		return ""
	}
	return software
}

func (p *planner) rails(mode string) []clusterfile.Rail {
	return slices.DeleteFunc(slices.Clone(p.Rails), func(rail clusterfile.Rail) bool { return rail.Mode != mode })
}

// object goes through JSON, so that its values have the types of those that a server returns.
func object(kind fabric.Kind, namespace, name string, spec fields) *unstructured.Unstructured {
	o := kind.New(namespace, name)
	if spec != nil {
		var plain fields
		_ = utiljson.Unmarshal([]byte(jsonText(spec)), &plain)
		o.Object["spec"] = plain
	}
	return o
}

// jsonText is given only maps, lists, strings and numbers, which cannot fail to encode.
func jsonText(value any) string {
	text, _ := json.MarshalIndent(value, "", "  ")
	return string(text) + "\n"
}

// Print writes the plan as YAML for kubectl, with notes and steps as comments.
func (p *Plan) Print(w io.Writer) error {
	var text []byte
	for _, note := range p.Notes {
		text = fmt.Appendf(text, "# %s\n", note)
	}
	for i, step := range p.Steps {
		for j, o := range step.Objects {
			text = append(text, "---\n"...)
			if j == 0 {
				text = fmt.Appendf(text, "# Step %d of %d, %s: %s\n", i+1, len(p.Steps), step.Name, step.Title)
			}
			if j == 0 && step.Disruption != "" {
				text = fmt.Appendf(text, "# This %s.\n", step.Disruption)
			}
			manifest, err := yaml.Marshal(o.Object)
			if err != nil {
				return err
			}
			text = append(text, manifest...)
		}
	}
	_, err := w.Write(text)
	return err
}

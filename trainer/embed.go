// Package trainer carries the Python source inside the binary. It is not a public API.
package trainer

import (
	"embed"
	"slices"
	"strings"
)

// Patterns, and not the whole folder, because that would take in __pycache__. A test finds any file that they miss.
//
//go:embed __main__.py tutti_trainer/*.py tutti_trainer/*/*.py tutti_trainer/*/*.json
//go:embed tutti_trainer/*/*/*.py tutti_trainer/*/*/*.json
var source embed.FS

var (
	//go:embed requirements.txt
	requirements string
	//go:embed constraints.txt
	constraints string
	//go:embed requirements-gpu.txt
	gpuRequirements string
	//go:embed requirements-llamafactory.txt
	llamaFactoryRequirements string
	//go:embed constraints-llamafactory.txt
	llamaFactoryConstraints string
)

// Environment names Python packages, and pins them and all that they may pull in, on any platform.
type Environment struct{ Requirements, Constraints string }

// The environments of tutti's own trainer and of LLaMA-Factory.
var (
	Own          = Environment{requirements, constraints}
	LlamaFactory = Environment{llamaFactoryRequirements, llamaFactoryConstraints}
)

// GPUPackages only add speed to tutti's own trainer. They are to be installed without their dependencies.
func GPUPackages() []string { return Environment{Requirements: gpuRequirements}.Packages() }

// ServerPackages are those of a pod that only serves, with transformers. An adapter's base may have been quantised.
func ServerPackages(adapter bool) []string {
	unused := []string{"datasets", "pyarrow", "chardet", "openpyxl", "math-verify"}
	if !adapter {
		unused = append(unused, "bitsandbytes")
	}
	own := slices.DeleteFunc(Own.Packages(), func(p string) bool {
		return slices.Contains(unused, strings.Split(p, ">")[0])
	})
	return append(own, Environment{Requirements: ServeRequirements}.Packages()...)
}

// Packages lists the requirements as pip's arguments, for Linux.
func (e Environment) Packages() (packages []string) {
	for line := range strings.Lines(e.Requirements) {
		if line, _, _ = strings.Cut(strings.TrimSpace(line), ";"); line != "" && line[0] != '#' {
			packages = append(packages, line)
		}
	}
	return packages
}

// Torchrun is a script that stands in for torchrun on one machine, and keeps its rendezvous on loopback.
//
//go:embed tutti_trainer/runtime/agent/loopback.py
var Torchrun string

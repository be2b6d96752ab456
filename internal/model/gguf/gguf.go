// Package gguf exports a model for llama.cpp and Ollama, with llama.cpp's own tools, and checks what they made.
package gguf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/progress"
	"tutti.dev/tutti/internal/target"
)

// DefaultType loses next to nothing, and every llama.cpp runs it.
const DefaultType = "f16"

var (
	// convertedTypes need only the converter.
	convertedTypes = []string{"f16", "bf16", "f32", "q8_0"}
	// quantisedTypes are those of llama-quantize that need no importance matrix.
	quantisedTypes = strings.Fields(
		"q6_k q5_k_m q5_k_s q5_1 q5_0 q4_k_m q4_k_s q4_1 q4_0 iq4_nl iq4_xs q3_k_l q3_k_m q3_k_s q2_k",
	)
)

// Types lists the values of --quantize.
func Types() []string { return slices.Concat(convertedTypes, quantisedTypes) }

// CheckType refuses what is not among Types, in any case.
func CheckType(kind string) error {
	if kind = strings.ToLower(kind); kind == "" || slices.Contains(Types(), kind) {
		return nil
	}
	return fmt.Errorf(
		"--quantize %s: expected one of %s%s",
		kind,
		strings.Join(Types(), ", "),
		document.Suggest(kind, Types()),
	)
}

// Export is one run's conversion.
type Export struct {
	Name string
	// Recipe has this machine's paths.
	Recipe  *recipe.Recipe
	Type    string
	NoCheck bool
	// UnquantizedBase merges a QLoRA adapter into the original weights, and checks against that model.
	UnquantizedBase bool
	// HasRows lets the check take prompts from the training data.
	HasRows bool
	// Images says that the run trained on some, and so needs a projector.
	Images   bool
	Reporter progress.Reporter
}

// Report is part of the output of `tutti export -o json`, so its fields are a contract.
type Report struct {
	File  string `json:"file"`
	Type  string `json:"type"`
	Bytes int64  `json:"bytes"`
	// Projector is the second file, which llama.cpp needs for images.
	Projector string `json:"projector,omitempty"`
	// ImageTokens has the fewest and the most tokens of an image in training, if llama.cpp must be told.
	ImageTokens *[2]int `json:"image_tokens,omitempty"`
	// Modelfile is false if Ollama cannot be made to prompt the model as it was trained.
	Modelfile bool `json:"modelfile"`
	// Check is nil if llama.cpp has not run the file.
	Check *Check `json:"check"`
}

// Into writes the GGUF and its Modelfile into a draft folder, which meanwhile also holds the merged model.
func (e Export) Into(ctx context.Context, draft string) (*Report, error) {
	e.Type = cmp.Or(strings.ToLower(e.Type), DefaultType)
	quantiser, server, err := e.programs(ctx)
	if err != nil {
		return nil, err
	}
	// The converter writes this folder's name into the file, so a random one would make each export differ.
	scratch := filepath.Join(draft, ".merged", e.Name)
	if err := os.MkdirAll(scratch, 0o777); err != nil {
		return nil, err
	}
	defer os.RemoveAll(filepath.Dir(scratch))
	report := &Report{File: e.Name + "-" + e.Type + ".gguf", Type: e.Type}
	file := filepath.Join(draft, report.File)
	unquantised, firstType := "", e.Type
	if quantiser != "" {
		// This type has the numeric range of any model's weights, so nothing overflows before quantising.
		unquantised, firstType = filepath.Join(scratch, "whole.gguf"), "bf16"
	}
	projector := ""
	if e.Images {
		report.Projector = projectorPrefix + e.Name + "-" + projectorType(e.Type) + ".gguf"
		projector = filepath.Join(draft, report.Projector)
	}
	converter, err := e.convert(ctx, scratch, cmp.Or(unquantised, file), firstType, projector)
	if err != nil {
		return nil, err
	}
	defer converter.Close()
	report.ImageTokens = converter.model.ImageTokens
	if quantiser != "" {
		fmt.Fprintln(e.Reporter.Log(), "Quantising to", e.Type)
		if err := quantise(ctx, quantiser, unquantised, file, e.Type); err != nil {
			return nil, err
		}
	}
	if text := e.modelfile(report.File, converter.model); text != nil {
		report.Modelfile = true
		if e.Images {
			e.Reporter.Notice("the Modelfile has only the text model; for images use llama-server with --mmproj")
		}
		if err := os.WriteFile(filepath.Join(draft, "Modelfile"), text, 0o666); err != nil {
			return nil, err
		}
	}
	if server != "" {
		fmt.Fprintln(e.Reporter.Log(), "Checking it in llama.cpp")
		if report.Check, err = e.check(ctx, server, file, unquantised, projector, converter); err != nil {
			return nil, fmt.Errorf("%w\nNothing was written; --no-check exports it all the same", err)
		}
	}
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	report.Bytes = info.Size()
	return report, nil
}

// programs finds llama.cpp's programs. A path is "" if that program is not needed, or optional and missing.
func (e Export) programs(ctx context.Context) (quantiser, server string, err error) {
	installer := pyenv.Interpreters{Log: e.Reporter.Log()}
	if slices.Contains(quantisedTypes, e.Type) {
		quantiser, err = FindProgram(ctx, installer, "llama-quantize")
		if err != nil {
			return "", "", target.UsageErrorf(
				"--quantize %s needs llama.cpp: %v\n"+
					"Install llama.cpp or micromamba, or choose one of %s",
				e.Type,
				err,
				strings.Join(convertedTypes, ", "),
			)
		}
	}
	if e.NoCheck {
		return quantiser, "", nil
	}
	server, err = FindProgram(ctx, installer, "llama-server")
	if err != nil && ctx.Err() == nil && os.Getenv(checkoutVariable) == "" {
		e.Reporter.Notice("the GGUF is not checked, because " + err.Error())
		return quantiser, "", nil
	}
	return quantiser, server, err
}

func quantise(ctx context.Context, program, from, to, kind string) error {
	output, err := exec.CommandContext(ctx, program, from, to, strings.ToUpper(kind)).CombinedOutput()
	if err != nil {
		return programFailure(program, output)
	}
	return nil
}

// unreadable matches the line in which llama.cpp says why it cannot load a file.
var unreadable = regexp.MustCompile(`(?:error loading model|failed to quantize): (.*(?:unknown|tensor|key).*)`)

// programFailure quotes only the end of the log, which lists every tensor.
func programFailure(program string, output []byte) error {
	if reason := unreadable.FindSubmatch(output); reason != nil {
		return fmt.Errorf("%s cannot read the converted file: %s\n"+
			"Use llama.cpp b%s, or for a later model set %s to a built checkout of a later one",
			program, reason[1], llamaCppBuild, checkoutVariable)
	}
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return errors.New(filepath.Base(program) + " failed; if the disk is full, make room:\n  " +
		strings.Join(lines[max(0, len(lines)-6):], "\n  "))
}

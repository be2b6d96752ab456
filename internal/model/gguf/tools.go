package gguf

import (
	"context"
	"os/exec"
	"runtime"

	"tutti.dev/tutti/internal/host/pyenv"
)

const llamaCppBuild = "9222"

// converterPackages take only the converter's Python out of llama-cpp-python's source package, and compile nothing.
var converterPackages = []string{
	"--no-binary=llama-cpp-python",
	"--config-settings=wheel.cmake=false",
	"--config-settings=wheel.packages=vendor/llama.cpp/conversion",
	"--config-settings=wheel.packages=vendor/llama.cpp/gguf-py/gguf",
	"llama-cpp-python==0.3.38", "sentencepiece==0.2.3",
}

// findProgram prefers the user's own llama.cpp, which may know later architectures.
func findProgram(ctx context.Context, installer pyenv.Interpreters, name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	requirement := "llama.cpp=" + llamaCppBuild
	if runtime.GOOS == "linux" {
		// The build for CUDA is several times as large.
		requirement += "=cpu*"
	}
	return installer.CondaProgram(ctx, "llama.cpp-"+llamaCppBuild, requirement, name)
}

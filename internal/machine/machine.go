// Package machine describes this computer: its processors, and the folders in which tutti keeps things.
package machine

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// Hardware is what local ranks share.
type Hardware struct {
	CPUs int
	// GPUs holds the ids to put in CUDA_VISIBLE_DEVICES, which ROCm reads too.
	GPUs []string
}

// Detect respects CPU quotas, affinity and CUDA_VISIBLE_DEVICES.
func Detect() Hardware {
	h := Hardware{CPUs: min(runtime.NumCPU(), runtime.GOMAXPROCS(0))}
	count := nvidiaGPUs()
	if count == 0 {
		count = amdGPUs()
	}
	for i := range count {
		h.GPUs = append(h.GPUs, strconv.Itoa(i))
	}
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && count > 0 {
		h.GPUs = nil
		for id := range strings.SplitSeq(visible, ",") {
			if id = strings.TrimSpace(id); id == "" || id[0] == '-' {
				break
			}
			h.GPUs = append(h.GPUs, id)
		}
	}
	return h
}

func nvidiaGPUs() int {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	listing, _ := exec.CommandContext(ctx, "nvidia-smi", "-L").Output()
	return len(regexp.MustCompile(`(?m)^GPU \d+:`).FindAll(listing, -1))
}

func amdGPUs() (count int) {
	if _, err := os.Stat("/dev/kfd"); err != nil {
		return 0
	}
	// The driver lists CPUs as nodes too, with the id 0.
	files, _ := filepath.Glob("/sys/class/kfd/kfd/topology/nodes/*/gpu_id")
	for _, file := range files {
		if id, err := os.ReadFile(file); err == nil && strings.TrimSpace(string(id)) != "0" {
			count++
		}
	}
	return count
}

// TorchBackend names the PyTorch build for this machine in uv's words, or "" for the default one. It goes by the
// GPUs that exist, so that hiding them does not call for a second environment.
func TorchBackend() string {
	switch {
	case runtime.GOOS != "linux" || nvidiaGPUs() > 0:
		return ""
	case amdGPUs() > 0:
		return "auto"
	}
	return "cpu"
}

// Home is the folder of runs.
func Home() (string, error) { return folder("TUTTI_HOME", "XDG_DATA_HOME", ".local/share") }

// Cache is the folder of Python environments.
func Cache() (string, error) { return folder("TUTTI_CACHE", "XDG_CACHE_HOME", ".cache") }

func folder(own, xdg, underHome string) (string, error) {
	if dir := os.Getenv(own); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv(xdg); filepath.IsAbs(dir) {
		return filepath.Join(dir, "tutti"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("there is no home folder; set " + own)
	}
	return filepath.Join(home, underHome, "tutti"), nil
}

// Self is a path that runs this binary. On Linux it works even after `go run` has removed the file.
func Self() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// Package machine describes this computer: its processors, and the folders in which tutti keeps things.
package machine

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
)

// Hardware is what local ranks share.
type Hardware struct {
	CPUs int
	// GPUs holds the ids to give to DevicesEnv.
	GPUs []string
}

// Detect respects CPU quotas, affinity and the variables that hide GPUs.
func Detect() Hardware {
	return Hardware{
		CPUs: min(runtime.NumCPU(), runtime.GOMAXPROCS(0)),
		GPUs: visibleGPUs(nvidiaGPUs(), amdGPUs(), os.LookupEnv),
	}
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

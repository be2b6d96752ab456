package cli

import (
	"errors"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/target"
)

// badUsage makes err exit with 2 rather than 1.
func badUsage(err error) error { return target.AsUsageError(err) }

func exitCode(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.As(err, &target.UsageError{}), errors.Is(err, pyenv.ErrNoProgram), errors.Is(err, pyenv.ErrIntelMac):
		return 2
	default:
		return 1
	}
}

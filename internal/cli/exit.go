package cli

import (
	"errors"

	"tutti.dev/tutti/internal/target"
)

// badUsage makes err exit with 2 rather than 1.
func badUsage(err error) error {
	if err == nil {
		return nil
	}
	return target.Mistake{Err: err}
}

func exitCode(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.As(err, &target.Mistake{}):
		return 2
	default:
		return 1
	}
}

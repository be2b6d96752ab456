package cli

import "errors"

// usageError marks a mistake in the command line or in a config.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// badUsage makes err exit with 2 rather than 1.
func badUsage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

func exitCode(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.As(err, &usageError{}):
		return 2
	default:
		return 1
	}
}

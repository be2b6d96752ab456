//go:build !linux

package mountns

import (
	"errors"
	"syscall"
)

func isolated() (*syscall.SysProcAttr, error) { return nil, errors.ErrUnsupported }

func enter(View, []string) error { return errors.ErrUnsupported }

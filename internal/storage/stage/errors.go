package stage

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// The kinds of error, for errors.Is.
var (
	// ErrUnreachable means that no answer came, which says nothing about the location itself.
	ErrUnreachable = errors.New("unreachable")
	// ErrNotFound means no such bucket, key, file, repository, claim or Secret.
	ErrNotFound = errors.New("not found")
	// ErrDenied means wrong credentials or missing rights.
	ErrDenied = errors.New("denied")
	// ErrInvalid means a location or setting that cannot work.
	ErrInvalid = errors.New("invalid")

	errBusy    = errors.New("busy")
	errChanged = errors.New("changed")
	errDamaged = errors.New("damaged")
)

type failure struct {
	kind error
	error
}

func (f failure) Unwrap() []error { return []error{f.kind, f.error} }

func failf(kind error, format string, args ...any) error {
	return failure{kind, fmt.Errorf(format, args...)}
}

// IsUsageError reports whether err lies in what the user gave, so that trying again cannot help.
func IsUsageError(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid)
}

func unreachable(host, caVariable string, err error) error {
	// A url.Error quotes the whole URL, with any signature, so only its cause is kept.
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failf(ErrUnreachable, "cannot trust %s: %w; for a private authority, set %s", host, err, caVariable)
	}
	return failf(ErrUnreachable, "cannot reach %s: %w", host, err)
}

func busy(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// A first contact gives up within a second or so; a transfer under way waits about half a minute.
const (
	firstTries    = 3
	transferTries = 9
	firstPause    = 125 * time.Millisecond
	// longestWait bounds a pause that a server asks for. The Hub's limits renew every five minutes.
	longestWait = 10 * time.Minute
)

func retry(ctx context.Context, tries int, try func() error) error {
	for n, pause := 1, firstPause; ; n, pause = n+1, 2*pause {
		err := try()
		answer, _ := errors.AsType[refusal](err)
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case n == tries || answer.wait > longestWait || !errors.Is(err, ErrUnreachable) && !errors.Is(err, errBusy):
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(pause, answer.wait)):
		}
	}
}

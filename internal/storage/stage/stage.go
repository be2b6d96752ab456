// Package stage copies files between local folders, S3, the web, the Hugging Face Hub and Kubernetes claims.
package stage

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// File is an entry of a Listing.
type File struct {
	// Name has slashes, and is relative to the store. That of a single file is its base name.
	Name string
	// Size is -1 where a web server does not tell.
	Size int64

	key        string // what its store calls it
	modified   time.Time
	version    string // changes with the content; empty for files on a disk
	digest     digest
	executable bool
	origin     string // of an object that tutti wrote: the identity of its source
	// stream is set where the file can only be read from its start.
	stream streamer
}

// Listing is what a store holds, sorted by name.
type Listing struct {
	Files []File
	// Single says that the store names one file, not a folder.
	Single bool
}

// Size adds up the sizes that are known.
func (l Listing) Size() (total int64) {
	for _, f := range l.Files {
		total += max(0, f.Size)
	}
	return total
}

// Store is a file or a folder somewhere. Its String has no credentials.
type Store interface {
	fmt.Stringer
	List(ctx context.Context) (Listing, error)
	// read fills into from offset on, and returns how far it got.
	read(ctx context.Context, f File, offset int64, into []byte) (int, error)
}

// destination is a store that can be written to.
type destination interface {
	Store
	check(ctx context.Context) error
	// place says in which folder, and under which name, a single file goes.
	place(ctx context.Context, name string) (destination, string, error)
	// stat fails with ErrNotFound for a file that is not there.
	stat(ctx context.Context, name string) (File, error)
	create(ctx context.Context, name string, source File) (*draft, error)
}

// draft is a file that nobody sees until it is committed.
type draft struct {
	// offset is how much an earlier try has left; verify then checks the whole.
	offset int64
	verify func(context.Context, digest) (string, error)
	// unordered lets blocks be written side by side.
	unordered bool
	write     func(context.Context, block) error
	commit    func(context.Context) error
	discard   func(context.Context)
}

var hasScheme = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*)://`)

// IsURI reports whether location has a scheme, known or not, and so is no local path.
func IsURI(location string) bool { return hasScheme.MatchString(location) }

// Opener turns locations into stores. The zero value reads S3 without signing, and cannot open claims.
type Opener struct {
	Credentials Credentials
	// Claim gives the session for a pvc:// location. The caller closes it.
	Claim func(ctx context.Context, name string) (*Session, error)
}

// Open accepts s3://, https://, http://, hf://, pvc:// and local paths. Only a claim is contacted.
func (o Opener) Open(ctx context.Context, location string) (Store, error) {
	if location == "" {
		return nil, failf(ErrInvalid, "a location is empty")
	}
	if !IsURI(location) {
		return Local(location), nil
	}
	kind, rest, _ := strings.Cut(location, "://")
	switch strings.ToLower(kind) {
	case "s3":
		return openBucket(rest, o.Credentials)
	case "https", "http":
		return openWeb(location)
	case "hf":
		return openHub(rest, HubFromEnv())
	case "pvc":
		claim, inside, err := ParseClaim(location)
		if err != nil {
			return nil, err
		} else if o.Claim == nil {
			return nil, failf(ErrInvalid, "%s is on a cluster, and none is in use here", location)
		}
		session, err := o.Claim(ctx, claim)
		if err != nil {
			return nil, err
		}
		return session.At(inside), nil
	}
	return nil, failf(ErrInvalid, "%s:// is not supported: use s3://, https://, hf://, pvc:// or a local path", kind)
}

// CheckDestination finds out whether files can be put into a store, and leaves nothing in it.
func CheckDestination(ctx context.Context, store Store) error {
	dst, err := writable(store)
	if err != nil {
		return err
	}
	return dst.check(ctx)
}

func writable(store Store) (destination, error) {
	if session, ok := store.(*Session); ok {
		store = session.Store
	}
	if dst, ok := store.(destination); ok {
		return dst, nil
	}
	return nil, failf(ErrInvalid, "%s can only be read: copy to s3://, pvc:// or a local folder", store)
}

// Package push sends a model to the Hub, an OCI registry or S3, and registers it in Kubeflow's Model Registry.
package push

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/host/scratch"
	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/model/export"
	"tutti.dev/tutti/internal/model/gguf"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target"
)

// Config is a `tutti push` command line.
type Config struct {
	// Subject is a run or a folder.
	Subject, Destination string
	Form                 export.Form
	Overwrite            bool
	// Public is for the Hub, S3Secret for S3, and the rest of these for an OCI registry.
	Public, Insecure          bool
	S3Secret, BaseImage, Arch string
	// Registry is the URL of a Model Registry, or empty.
	Registry, RegisterAs string
	Where                locate.Locator
}

// Result is the output of `tutti push -o json`, so its fields are a contract.
type Result struct {
	// URI names exactly this model, where the destination has a way to.
	URI        string        `json:"uri"`
	Digest     string        `json:"digest"`
	Files      []string      `json:"files"`
	Bytes      int64         `json:"bytes"`
	GGUF       *gguf.Report  `json:"gguf,omitempty"`
	Registered *Registration `json:"registered,omitempty"`
}

// destination is a place that has been reached, and that may be written to.
type destination interface {
	send(ctx context.Context, files []stage.LocalFile) (uri, digest string, err error)
}

// Push finds out what it can about the destinations before it merges or converts anything.
func (c Config) Push(ctx context.Context) (*Result, error) {
	result, err := c.push(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, errors.New("interrupted; the same command goes on from what has arrived")
	}
	return result, err
}

func (c Config) push(ctx context.Context) (*Result, error) {
	connect, err := c.connector()
	if err != nil {
		return nil, err
	}
	fill, err := c.source(ctx)
	if err != nil {
		return nil, err
	}
	registry, err := c.openRegistry(ctx)
	if err != nil {
		return nil, err
	}
	there, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	folder, err := scratchFolder()
	if err != nil {
		return nil, err
	}
	defer folder.Remove()
	draft := folder.Path
	result := new(Result)
	if result.GGUF, err = fill(draft); err != nil {
		return nil, err
	}
	record, err := provenance.Read(draft)
	if err != nil {
		return nil, err
	}
	record.Warn(c.Subject, c.Where.Reporter.Notice)
	files, err := c.publishable(draft, record)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		result.Files = append(result.Files, file.Name)
		result.Bytes += file.Size
	}
	fmt.Fprintf(c.Where.Reporter.Log(), "Pushing %d files, %s\n", len(files), textfmt.Size(result.Bytes))
	if result.URI, result.Digest, err = there.send(ctx, files); err != nil || registry == nil {
		return result, err
	}
	if result.Registered, err = registry.register(ctx, c.entry(result, record)); err != nil {
		return nil, fmt.Errorf("the model is at %s, and is not registered: %w", result.URI, err)
	}
	return result, nil
}

// connector refuses the flags that are for another kind of destination.
func (c Config) connector() (func(context.Context) (destination, error), error) {
	scheme, _, _ := strings.Cut(c.Destination, "://")
	connect := map[string]func(context.Context) (destination, error){"hf": c.openHub, "oci": c.openImage,
		"s3": c.openBucket}[scheme]
	switch {
	case connect == nil || !strings.Contains(c.Destination, "://"):
		return nil,
			target.UsageErrorf("a destination starts with hf://, oci:// or s3://; `tutti export` writes to a folder")
	case c.Public && scheme != "hf":
		return nil, target.UsageErrorf("--public works only with hf://")
	case (c.Insecure || c.BaseImage != "" || c.Arch != "") && scheme != "oci":
		return nil, target.UsageErrorf("--base-image, --arch and --insecure work only with oci://")
	case c.S3Secret != "" && scheme != "s3":
		return nil, target.UsageErrorf("--s3-secret works only with s3://")
	case c.RegisterAs != "" && c.Registry == "":
		return nil, target.UsageErrorf("--register-as needs --register URL")
	}
	return connect, nil
}

// source returns what puts the model's files, or links to them, into a folder.
func (c Config) source(ctx context.Context) (func(draft string) (*gguf.Report, error), error) {
	if !locate.IsFolder(c.Subject) {
		model, err := export.Open(ctx, c.Where, c.Subject)
		return func(draft string) (*gguf.Report, error) { return model.Fill(ctx, draft, c.Form, true) }, err
	}
	if c.Form != (export.Form{}) || c.Where.Checkpoint != "" {
		return nil,
			target.UsageErrorf("--merge, --format and --checkpoint take a run's name, and %s is a folder", c.Subject)
	}
	names, err := modelFilesIn(c.Subject)
	return func(draft string) (*gguf.Report, error) { return nil, linkFolder(c.Subject, draft, names) },
		target.AsUsageError(err)
}

// scratchFolder is in the cache, since a temporary folder is seldom large enough for a merged model.
func scratchFolder() (*scratch.Folder, error) {
	cache, err := machine.Cache()
	if err != nil {
		return nil, err
	}
	parent := filepath.Join(cache, "pushes")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	return scratch.New(parent, "")
}

package modelcar

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// ErrNoImage means that a URI is malformed, or that its registry has no such image.
var ErrNoImage = errors.New("names no image")

const largestConfig = 16 << 20

// Contents is what an image's manifest tells.
type Contents struct {
	// URI is by digest, so that every pod gets the same model.
	URI string
	// Files is empty for an image whose layers do not say what they hold.
	Files []string
}

// Inspect also writes the wanted files into a folder, and fetches no other layer.
func Inspect(ctx context.Context, uri, into string, wanted func(name string) bool) (Contents, error) {
	reference, err := name.ParseReference(strings.TrimPrefix(uri, Scheme))
	if err != nil {
		return Contents{}, fmt.Errorf("%s %w; write %sREGISTRY/NAME:TAG", uri, ErrNoImage, Scheme)
	}
	found, err := remote.Get(reference, remoteOptions(ctx)...)
	if answered(err, http.StatusNotFound) {
		return Contents{}, fmt.Errorf("%s %w; check its name and its tag", uri, ErrNoImage)
	} else if err != nil {
		return Contents{}, explain(reference, err)
	}
	contents := Contents{URI: Scheme + reference.Context().Digest(found.Digest.String()).String()}
	image, err := found.Image()
	if err != nil {
		return contents, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return contents, err
	}
	for _, layer := range manifest.Layers {
		file := layer.Annotations[fileAnnotation]
		if file == "" {
			continue
		}
		contents.Files = append(contents.Files, file)
		if wanted(file) {
			if err := extract(image, layer.Digest, file, into); err != nil {
				return contents, fmt.Errorf("%s in %s: %w", file, uri, err)
			}
		}
	}
	return contents, nil
}

func extract(image registryv1.Image, digest registryv1.Hash, file, into string) error {
	layer, err := image.LayerByDigest(digest)
	if err != nil {
		return err
	}
	stream, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if err != nil {
			return err
		}
		if path.Join("/", header.Name) == path.Join(Folder, file) {
			text, err := io.ReadAll(io.LimitReader(archive, largestConfig))
			return errors.Join(err, os.WriteFile(filepath.Join(into, file), text, 0o600))
		}
	}
}

// Package modelcar packs a model into an OCI image as KServe takes it, with no container engine, and looks into one.
package modelcar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"tutti.dev/tutti/internal/stage"
)

const (
	// Scheme starts the URI of an image.
	Scheme = "oci://"
	// Folder is where KServe looks for the model.
	Folder = "/models"
	// DefaultBase has the sh, ln and sleep with which KServe runs the image beside the server.
	DefaultBase = "busybox:1.37"
	// noBase is for those who mount the image as a volume.
	noBase = "scratch"
	// fileAnnotation names the file in a layer, so that a reader need not fetch the layer to know it.
	fileAnnotation = "org.opencontainers.image.title"
)

// ErrTaken means that pushing would move a tag.
var ErrTaken = errors.New("is another image already")

// IsURI reports whether a location is an image.
func IsURI(location string) bool { return strings.HasPrefix(location, Scheme) }

// Options describe the image around the model. All may be left out.
type Options struct {
	Base, Arch string
	Insecure   bool
}

// Builder has a tag that may be pushed to, and the base image.
type Builder struct {
	tag  name.Tag
	base registryv1.Image
}

func remoteOptions(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
}

// NewBuilder reaches both registries.
func NewBuilder(ctx context.Context, uri string, o Options) (*Builder, error) {
	var naming []name.Option
	if o.Insecure {
		naming = append(naming, name.Insecure)
	}
	// Left to its defaults, a slip would send the model to a public registry.
	tag, err := name.NewTag(strings.TrimPrefix(uri, Scheme), append(naming, name.StrictValidation)...)
	if err != nil {
		return nil, fmt.Errorf("the destination is not like %sregistry.example.com/team/model:v1", Scheme)
	}
	if err := remote.CheckPushPermission(tag, authn.DefaultKeychain, remote.DefaultTransport); err != nil {
		return nil, explain(tag, err)
	}
	platform := registryv1.Platform{OS: "linux", Architecture: cmp.Or(o.Arch, "amd64")}
	base, err := fetchBase(ctx, cmp.Or(o.Base, DefaultBase), platform, naming)
	if err != nil {
		return nil, fmt.Errorf("cannot fetch the base image %s; name a copy that you can reach with --base-image: %w",
			cmp.Or(o.Base, DefaultBase), err)
	}
	return &Builder{tag, base}, nil
}

// answered reports whether an error is a registry's answer with this HTTP status.
func answered(err error, status int) bool {
	refusal, ok := errors.AsType[*transport.Error](err)
	return ok && refusal.StatusCode == status
}

func explain(reference name.Reference, err error) error {
	registry := reference.Context().RegistryStr()
	if answered(err, http.StatusUnauthorized) || answered(err, http.StatusForbidden) {
		return fmt.Errorf("%s refuses access to %s; log in with `docker login %[1]s` or `podman login %[1]s`",
			registry, reference.Context().RepositoryStr())
	}
	return fmt.Errorf("%s: %w", reference, err)
}

// fetchBase returns an image of OCI's types alone, since some runtimes refuse a mixture with Docker's.
func fetchBase(ctx context.Context, base string, platform registryv1.Platform, naming []name.Option) (registryv1.Image, error) {
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	config := &registryv1.ConfigFile{OS: platform.OS, Architecture: platform.Architecture, RootFS: registryv1.RootFS{Type: "layers"}}
	if base == noBase {
		return mutate.ConfigFile(image, config)
	}
	reference, err := name.ParseReference(base, naming...)
	if err != nil {
		return nil, err
	}
	found, err := remote.Image(reference, append(remoteOptions(ctx), remote.WithPlatform(platform))...)
	if err != nil {
		return nil, err
	}
	own, err := found.ConfigFile()
	if err != nil {
		return nil, err
	}
	if own.Architecture != platform.Architecture {
		return nil, fmt.Errorf("it is for %s, and --arch is %s", own.Architecture, platform.Architecture)
	}
	config.Config = own.Config
	layers, err := found.Layers()
	if err != nil {
		return nil, err
	}
	image, err = mutate.ConfigFile(image, config)
	for _, layer := range layers {
		kind, _ := layer.MediaType()
		if kind == types.DockerLayer {
			kind = types.OCILayer
		}
		if err == nil {
			image, err = mutate.Append(image, mutate.Addendum{Layer: layer, MediaType: kind})
		}
	}
	return image, err
}

// Push returns the image's URI by digest. The same files always give the same digest.
// The tag appears only once the registry has checked every layer against its own.
func (b *Builder) Push(
	ctx context.Context, files []stage.LocalFile, overwrite bool, progress func(stage.Progress),
) (uri, digest string, err error) {
	image := b.base
	for _, file := range files {
		layer, err := layerOf(file)
		if err == nil {
			image, err = mutate.Append(image, mutate.Addendum{Layer: layer, Annotations: map[string]string{fileAnnotation: file.Name}})
		}
		if err != nil {
			return "", "", err
		}
	}
	own, err := image.Digest()
	if err != nil {
		return "", "", err
	}
	there, err := b.tagged(ctx)
	if err != nil {
		return "", "", err
	}
	if there != "" && there != own.String() && !overwrite {
		return "", "", fmt.Errorf("%s %w", b.tag, ErrTaken)
	}
	if err := b.write(ctx, image, progress); err != nil {
		return "", "", fmt.Errorf("%w\nThe tag was not set; the same command goes on from the files that have arrived", explain(b.tag, err))
	}
	if there, err = b.tagged(ctx); err == nil && there != own.String() {
		err = fmt.Errorf("after the push, %s is %q and not %s", b.tag, there, own)
	}
	return Scheme + b.tag.Context().Digest(own.String()).String(), own.String(), err
}

// tagged returns the digest that the tag stands for, or "".
func (b *Builder) tagged(ctx context.Context) (string, error) {
	found, err := remote.Head(b.tag, remoteOptions(ctx)...)
	if answered(err, http.StatusNotFound) {
		return "", nil
	} else if err != nil {
		return "", explain(b.tag, err)
	}
	return found.Digest.String(), nil
}

func (b *Builder) write(ctx context.Context, image registryv1.Image, progress func(stage.Progress)) error {
	updates, shown := make(chan registryv1.Update), make(chan struct{})
	go func() {
		defer close(shown)
		for update := range updates {
			progress(stage.Progress{Bytes: update.Complete, Moved: update.Complete, TotalBytes: update.Total})
		}
	}()
	// Write closes the channel.
	err := remote.Write(b.tag, image, append(remoteOptions(ctx), remote.WithProgress(updates))...)
	<-shown
	return err
}

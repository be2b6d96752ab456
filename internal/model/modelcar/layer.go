package modelcar

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"tutti.dev/tutti/internal/storage/stage"
)

// layer holds one file, so that a push resumes file by file and two models share what they have in common.
// It is read from the disk whenever it is needed. It is not compressed, which would gain weights little and take long.
type layer struct {
	file   stage.LocalFile
	digest registryv1.Hash
	size   int64
}

func layerOf(file stage.LocalFile) (*layer, error) {
	l := &layer{file: file}
	archive, err := l.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	l.digest, l.size, err = registryv1.SHA256(archive)
	return l, err
}

func (l *layer) Digest() (registryv1.Hash, error)    { return l.digest, nil }
func (l *layer) DiffID() (registryv1.Hash, error)    { return l.digest, nil }
func (l *layer) Size() (int64, error)                { return l.size, nil }
func (l *layer) MediaType() (types.MediaType, error) { return types.OCIUncompressedLayer, nil }
func (l *layer) Compressed() (io.ReadCloser, error)  { return l.Uncompressed() }

func (l *layer) Uncompressed() (io.ReadCloser, error) {
	content, err := os.Open(l.file.Path)
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	go func() {
		defer content.Close()
		writer.CloseWithError(l.pack(writer, content))
	}()
	return reader, nil
}

// pack writes no time and no owner, and lets any user read: OpenShift chooses one at random.
func (l *layer) pack(into io.Writer, content io.Reader) error {
	archive, name := tar.NewWriter(into), path.Join(Folder[1:], l.file.Name)
	folder := ""
	for part := range strings.SplitSeq(path.Dir(name), "/") {
		folder += part + "/"
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: folder, Mode: 0o755}); err != nil {
			return err
		}
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: l.file.Size}); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return errors.Join(err, archive.Close())
}

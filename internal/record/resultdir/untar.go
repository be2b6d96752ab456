package resultdir

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Untar writes the plain files of a gzipped archive into dir. It fails if any byte is missing or wrong.
func Untar(from io.Reader, dir string) error {
	unzipped, err := gzip.NewReader(from)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The checksum comes after the archive's end.
			_, err = io.Copy(io.Discard, unzipped)
			return err
		} else if err != nil {
			return err
		} else if header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name) {
			continue
		}
		data, err := io.ReadAll(archive)
		to := filepath.Join(dir, header.Name)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o755), os.WriteFile(to, data, 0o644)); err != nil {
			return err
		}
	}
}

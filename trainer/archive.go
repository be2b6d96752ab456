package trainer

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"tutti.dev/tutti/python"
)

// ArchiveName is the usual file name of Archive.
const ArchiveName = "trainer.pyz"

const (
	root = "tutti_trainer"
	// partsFile lists the further parts, for tutti_trainer/__init__.py.
	partsFile = root + "/parts.txt"
	// `kubectl apply` copies an object, in base64, into an annotation of at most 256 KiB.
	partBytes = 180 << 10
)

// Archive returns the source as a zip that Python runs as it is. One file suits a ConfigMap, which has no folders,
// and keeps files in the working directory from standing in for modules.
func Archive() ([]byte, error) {
	return pack(everyFile, "")
}

func everyFile(string) bool { return true }

// Part is an archive that goes, as ArchiveName, into a folder beside those of the other parts.
type Part struct {
	Folder  string
	Archive []byte
}

// Parts returns Archive in pieces that each fit a ConfigMap. Python runs the first, which finds the others.
func Parts() ([]Part, error) {
	return partsOf(everyFile)
}

func partsOf(wanted func(file string) bool) ([]Part, error) {
	shares, err := sharePackages(wanted)
	if err != nil {
		return nil, err
	}
	parts := []Part{{Folder: "trainer"}}
	others := ""
	for number := 2; number <= len(shares); number++ {
		folder := fmt.Sprint("trainer-", number)
		parts = append(parts, Part{Folder: folder})
		others += path.Join(folder, ArchiveName) + "\n"
	}
	for i, share := range shares {
		parts[i].Archive, err = pack(
			func(file string) bool { return wanted(file) && slices.Contains(share, packageOf(file)) }, others)
		if err != nil {
			return nil, err
		}
		others = ""
	}
	return parts, nil
}

// sharePackages fills one part after another with whole packages. The files above them, "", go into the first.
func sharePackages(wanted func(file string) bool) ([][]string, error) {
	entries, err := source.ReadDir(root)
	if err != nil {
		return nil, err
	}
	names := []string{""}
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	var shares [][]string
	room := 0
	for _, name := range names {
		alone, err := pack(func(file string) bool { return wanted(file) && packageOf(file) == name }, "")
		if err != nil {
			return nil, err
		}
		if len(alone) > room {
			shares = append(shares, nil)
			room = partBytes
		}
		shares[len(shares)-1] = append(shares[len(shares)-1], name)
		room -= len(alone)
	}
	return shares, nil
}

// packageOf returns "" for a file that is in none of the trainer's packages.
func packageOf(file string) string {
	if names := strings.Split(file, "/"); len(names) > 2 {
		return names[1]
	}
	return ""
}

// compressed holds every file, so that each is compressed once however many archives it goes into.
var compressed = sync.OnceValues(func() (*zip.Reader, error) {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	err := fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		contents, err := source.ReadFile(name)
		return errors.Join(err, add(writer, name, contents))
	})
	// Scripts and hooks import this much of the Python package.
	err = errors.Join(err, add(writer, "tutti/report.py", python.Report),
		add(writer, "tutti/__init__.py", []byte("from tutti.report import *\n")))
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len()))
})

func pack(wanted func(file string) bool, otherParts string) ([]byte, error) {
	all, err := compressed()
	if err != nil {
		return nil, fmt.Errorf("packing the trainer: %w", err)
	}
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for _, file := range all.File {
		if wanted(file.Name) {
			err = errors.Join(err, writer.Copy(file))
		}
	}
	if otherParts != "" {
		err = errors.Join(err, add(writer, partsFile, []byte(otherParts)))
	}
	err = errors.Join(err, writer.Close())
	return archive.Bytes(), err
}

func add(writer *zip.Writer, name string, contents []byte) error {
	file, err := writer.Create(name)
	if err == nil {
		_, err = file.Write(contents)
	}
	return err
}

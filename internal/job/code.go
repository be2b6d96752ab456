package job

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"tutti.dev/tutti/internal/recipe/document"
)

const codeFile = "code.zip"

// packCode zips files of a script's folder.
func packCode(script string, files []string) ([]byte, error) {
	tooMuch := document.Problem{File: script, Message: fmt.Sprintf(
		"the code and the files that go with it must fit in %d KiB, compressed; give the script a folder of its own, "+
			"give data as arguments, or install the rest with tutti.packages", maxScript>>10)}
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for _, name := range slices.Sorted(slices.Values(files)) {
		if err := addFile(writer, filepath.Dir(script), name); err != nil {
			return nil, err
		}
		if archive.Len() > maxScript {
			return nil, tooMuch
		}
	}
	err := writer.Close()
	if err == nil && archive.Len() > maxScript {
		err = tooMuch
	}
	return archive.Bytes(), err
}

func addFile(writer *zip.Writer, folder, name string) error {
	file, err := os.Open(filepath.Join(folder, name))
	if err != nil {
		return err
	}
	defer file.Close()
	entry, err := writer.Create(name)
	if err != nil {
		return err
	}
	size, err := io.Copy(entry, io.LimitReader(file, document.MaxSize+1))
	if size > document.MaxSize {
		message := fmt.Sprintf("larger than the limit of %d KiB; give it to the script as an argument",
			document.MaxSize>>10)
		return document.Problem{File: file.Name(), Message: message}
	}
	return err
}

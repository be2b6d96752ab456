package outbound

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// longestName bounds what is taken for a path, so that an embedded image is never held whole.
const longestName = 4096

var imageName = regexp.MustCompile(`(?i)\.(jpe?g|png|webp|gif|bmp|tiff?)$`)

// SelectWithImages picks a file of rows and the images that it names by relative paths, and no other file of their
// folders. inside is the file's place among them, or "" if it names none.
func SelectWithImages(file string) (u Upload, inside string, err error) {
	info, err := os.Stat(file)
	if err != nil || !info.Mode().IsRegular() {
		return u, "", err
	}
	sizes, root := map[string]int64{file: info.Size()}, filepath.Dir(file)
	err = eachValue(file, func(name string) {
		if filepath.IsAbs(name) || !imageName.MatchString(name) {
			return
		}
		image := filepath.Join(filepath.Dir(file), name)
		if info, err := os.Stat(image); err == nil && info.Mode().IsRegular() {
			sizes[image] = info.Size()
			for !filepath.IsLocal(within(root, image)) {
				root = filepath.Dir(root)
			}
		}
	})
	if err != nil || len(sizes) == 1 {
		return u, "", err
	}
	u = Upload{From: root, purpose: rowsWithImages}
	for name := range maps.Keys(sizes) {
		u.Files, u.Size = append(u.Files, within(root, name)), u.Size+sizes[name]
	}
	slices.Sort(u.Files)
	return u, within(root, file), nil
}

func within(root, file string) string {
	name, _ := filepath.Rel(root, file)
	return name
}

// eachValue calls see with all that may be a whole string of JSON or a cell of CSV. Tables such as Parquet have none.
func eachValue(file string, see func(string)) error {
	opened, err := os.Open(file)
	if err != nil {
		return err
	}
	defer opened.Close()
	var from io.Reader = opened
	plain, zipped := strings.CutSuffix(strings.ToLower(file), ".gz")
	if zipped {
		if from, err = gzip.NewReader(opened); err != nil {
			return err
		}
	}
	separator := map[string]string{".csv": ",", ".tsv": "\t"}[filepath.Ext(plain)]
	for reader := bufio.NewReaderSize(from, 1<<20); !errors.Is(err, io.EOF); {
		var piece []byte
		piece, err = reader.ReadSlice('"')
		if errors.Is(err, bufio.ErrBufferFull) && separator != "" {
			// A table without quotes goes on to the end of its line.
			piece = bytes.Clone(piece)
			rest, _ := reader.ReadSlice('\n')
			piece = append(piece, rest...)
		} else if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		piece = bytes.TrimSuffix(piece, []byte(`"`))
		if len(piece) <= longestName {
			see(unescaped(string(piece)))
		}
		if separator != "" {
			ends := func(r rune) bool { return strings.ContainsRune(separator+"\r\n", r) }
			for cell := range bytes.FieldsFuncSeq(piece, ends) {
				see(string(cell))
			}
		}
	}
	return nil
}

func unescaped(text string) string {
	if strings.Contains(text, `\`) {
		// What is no JSON stays as it is.
		_ = json.Unmarshal([]byte(`"`+text+`"`), &text)
	}
	return text
}

package recipe

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// ImagePackage is all that images need beside the trainer's own packages.
const ImagePackage = "pillow>=11,<14"

// How much of a data file is searched for images: of rows, and of a table's schema.
const (
	rowBytesSearched    = 16 << 20
	schemaBytesSearched = 64 << 10
)

var (
	imageKeys = []string{"image_max_pixels", "freeze_vision_tower", "freeze_multi_modal_projector", "media_dir",
		"tutti.allow_image_urls"}
	// A column, or the type of a message's part. Within a text, JSON escapes the quotes; CSV doubles them.
	imagesInJSON = regexp.MustCompile(`"(images?|image_url)"+\s*:|"type"+\s*:\s*"+(image|image_url|input_image)"`)
	imageColumn  = regexp.MustCompile(`(?i)\b(images?|image_url)\b`)
)

// Packages lists the Python requirements that only some recipes have.
func (r *Recipe) Packages() []string {
	packages := r.Objective.Packages()
	if r.Data.Images {
		packages = append(packages, ImagePackage)
	}
	return packages
}

// locateImages follows the location of the model and the data.
func locateImages(d *Draft) {
	if !d.Has("tutti.images") {
		d.Data.Images = slices.ContainsFunc(imageKeys, d.Has) || mayHaveImages(&d.Data, d.Model.Name)
	}
	if d.Data.MediaDir == "" {
		return
	}
	path := d.Find(d.Data.MediaDir)
	if path == "" {
		d.FailMissing("media_dir", d.Data.MediaDir)
	} else if info, err := os.Stat(path); err == nil && !info.IsDir() {
		d.Fail("media_dir", "%s is not a folder", path)
	}
	d.Data.MediaDir = path
}

// mayHaveImages goes by the data's files. For rows that are elsewhere, or that code makes, it goes by the model.
func mayHaveImages(data *Data, model string) bool {
	config, _ := os.ReadFile(filepath.Join(model, "config.json"))
	sees := bytes.Contains(config, []byte(`"vision_config"`))
	if len(config) > 0 && !sees {
		return false
	}
	for _, source := range data.Sources() {
		if sees && (source.Hub != "" || data.Preprocess != nil) {
			return true
		}
		for _, file := range source.Files {
			// A remote file's stub is empty.
			if text := searchedPart(file); sees && len(text) == 0 || namesImages(formatOf(file), text) {
				return true
			}
		}
	}
	return false
}

// NamesImages reports whether a file of rows seems to have images.
func NamesImages(file string) bool { return namesImages(formatOf(file), searchedPart(file)) }

func namesImages(format string, text []byte) bool {
	switch format {
	case ".txt", ".xlsx":
		return false
	case ".csv", ".tsv":
		header, _, _ := bytes.Cut(text, []byte("\n"))
		if imageColumn.Match(header) {
			return true
		}
	case ".parquet", ".arrow":
		return imageColumn.Match(text)
	}
	// Searching for the word first is many times faster than the pattern.
	for line := range bytes.Lines(text) {
		if bytes.Contains(line, []byte(`image`)) && imagesInJSON.Match(line) {
			return true
		}
	}
	return false
}

// searchedPart is empty for a file that cannot be read, which the trainer reports.
func searchedPart(path string) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var from io.Reader = file
	size := int64(rowBytesSearched)
	switch format := formatOf(path); {
	case format == ".parquet":
		// Its schema is at its end.
		from = io.NewSectionReader(file, max(0, info.Size()-schemaBytesSearched), schemaBytesSearched)
	case format == ".arrow":
		size = schemaBytesSearched
	case strings.HasSuffix(strings.ToLower(path), ".gz"):
		if from, err = gzip.NewReader(file); err != nil {
			return nil
		}
	}
	text, _ := io.ReadAll(io.LimitReader(from, size))
	return text
}

package outbound

import (
	"bytes"
	"context"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/storage/stage"
)

// Purpose says what a folder is read for, and so which of its files are needed.
type Purpose int

// The purposes of a folder.
const (
	// Data is read whole, so a file that stayed behind would change what is learned.
	Data Purpose = iota
	// Model is a model, an adapter or a tokenizer that transformers or peft loads.
	Model
	// Media has the images, videos and sounds that rows name.
	Media
	// Opaque is read by code that tutti does not know, or is a checkpoint. All but credentials is sent.
	Opaque
	// pythonModules is the folder from which a user's functions are imported. See SelectModules.
	pythonModules
	// rowsWithImages is the folder of a file of rows and its images. See SelectWithImages.
	rowsWithImages
)

// Upload is the part of a file or a folder that goes to a cluster.
type Upload struct {
	From string
	// Single says that From is a file.
	Single bool
	// Files are sent, and Left are skipped. Both are sorted, and relative to From.
	Files, Left []string
	Size        int64
	// HubUse is as in Code, for the Python files of a user's.
	HubUse string

	purpose         Purpose
	irrelevantFiles []string
}

// StageCommand is a line for a shell that copies the same files to a URI.
func (u Upload) StageCommand(to string) string {
	command := "tutti stage " + textfmt.ShellQuote(u.From) + " " + textfmt.ShellQuote(to)
	for pair := range slices.Chunk(u.stageFlags(), 2) {
		command += " " + pair[0] + " " + textfmt.ShellQuote(pair[1])
	}
	return command
}

// stageFlags names the files that go or those that stay, whichever are fewer.
func (u Upload) stageFlags() (flags []string) {
	if u.Single {
		return nil
	}
	flag, names := "--exclude", slices.Concat(u.Left, u.irrelevantFiles)
	if len(u.Files) < len(names) || u.isPicked() {
		flag, names = "--include", u.Files
	}
	for _, name := range names {
		flags = append(flags, flag, "/"+patternCharacter.ReplaceAllString(name, `\$0`))
	}
	return flags
}

var patternCharacter = regexp.MustCompile(`[*?\[\\]`)

// isPicked says that the folder may be as large as a home, and so is not walked.
func (u Upload) isPicked() bool { return u.purpose == pythonModules || u.purpose == rowsWithImages }

// Source has the files that are sent.
func (u Upload) Source() stage.Store {
	if u.isPicked() {
		return stage.LocalFiles(u.From, u.Files)
	}
	return stage.Local(u.From)
}

// Has reports whether a file of the folder is sent.
func (u Upload) Has(name string) bool {
	_, found := slices.BinarySearch(u.Files, name)
	return found || u.Single
}

// irrelevantFiles matches what no reader of a folder looks at.
var irrelevantFiles = regexp.MustCompile(`(^|/)(\.git|\.cache|\.venv|__pycache__|checkpoint-\d+)/|^\.gitattributes$`)

// Select picks what is needed of a file or a folder.
func Select(ctx context.Context, from string, purpose Purpose) (Upload, error) {
	listing, err := stage.Local(from).List(ctx)
	u := Upload{From: from, Single: listing.Single, purpose: purpose}
	if purpose == Model && hasOwnCode(from) {
		purpose = Opaque
	}
	for _, file := range listing.Files {
		switch {
		case u.Single:
			u.Size, u.HubUse = file.Size, hubUseOf(from)
		case irrelevantFiles.MatchString(file.Name):
			u.irrelevantFiles = append(u.irrelevantFiles, file.Name)
		case purpose.needs(from, file):
			u.Files, u.Size = append(u.Files, file.Name), u.Size+file.Size
		default:
			u.Left = append(u.Left, file.Name)
		}
	}
	slices.Sort(u.Files)
	slices.Sort(u.Left)
	return u, err
}

func (p Purpose) needs(folder string, file stage.File) bool {
	at := filepath.Join(folder, file.Name)
	switch p {
	case Model:
		inside := path.Dir(file.Name)
		isPart := inside == "." || inside == "additional_chat_templates" ||
			readHead(filepath.Join(folder, inside, "adapter_config.json"), 1) != nil
		return isPart && IsModelFile(file.Name) && !isPython(file.Name)
	case Media:
		kind, _, _ := strings.Cut(http.DetectContentType(readHead(at, 512)), "/")
		return slices.Contains(mediaExtensions, extension(file.Name)) || kind == "image" || kind == "video" ||
			kind == "audio"
	case Opaque:
		if IsModelFile(file.Name) && !isPython(file.Name) || file.Size > smallFile {
			return true
		}
		return !looksLikeCredential(file.Name, readHead(at, smallFile))
	}
	return true
}

var mediaExtensions = strings.Fields(
	".jpg .jpeg .png .gif .webp .bmp .tif .tiff .ppm .pgm .heic .avif .jp2 .mp4 .m4v " +
		".mov .avi .mkv .webm .mpg .mpeg .flv .wmv .wav .mp3 .flac .ogg .opus .m4a .aac .aiff")

var modelFile = regexp.MustCompile(`(?i)^(.*\.(safetensors(\.index\.json)?|py|jinja|model(\.v\d+)?|tiktoken|spm|bpe)|` +
	`(pytorch_model|adapter_model|value_head).*\.bin(\.index\.json)?|` +
	`((adapter|generation|tokenizer|(video_)?(pre)?processor|(hf_)?quant\w*)_)?config\.json|` +
	`(tokenizer[\d.]*|special_tokens_map|added_tokens|chat_template|tekken|params|provenance)\.json|` +
	`vocab\.(json|txt)|merges\.txt|bpe\.codes|(README|MODEL_CARD)\.md|(LICEN[CS]E|NOTICE)(\.txt|\.md)?|\.complete)$`)

// IsModelFile reports whether a file's name is that of weights, a config, a tokenizer, a model's code or its card.
func IsModelFile(name string) bool { return modelFile.MatchString(path.Base(name)) }

// hasOwnCode reports whether a model brings Python, which may read any file beside it.
func hasOwnCode(folder string) bool {
	return slices.ContainsFunc([]string{"config.json", "tokenizer_config.json"}, func(name string) bool {
		return bytes.Contains(readHead(filepath.Join(folder, name), 16<<20), []byte(`"auto_map"`))
	})
}

package document

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// OutputFolder is a folder that a recipe names for its results, without a closing slash.
type OutputFolder struct{ Key, Path string }

// OutputFolders are those that a recipe with these overrides names itself, and that a second run of it must not share.
// A file that cannot be read has none, since reading it as a recipe reports that.
func OutputFolders(file string, set []string) (folders []OutputFolder, _ error) {
	documents, err := Read(file)
	if err != nil || len(documents) == 0 || documents[0].Kind != yaml.MappingNode {
		return nil, nil
	}
	if err := Override(documents[0], set).Err(); err != nil {
		return nil, err
	}
	for _, key := range []string{"output_dir", "save_model_dir"} {
		if _, value := Find(documents[0], key); value != nil && !IsNull(value) && value.Value != "" {
			folders = append(folders, OutputFolder{key, strings.TrimRight(strings.TrimSpace(value.Value), "/")})
		}
	}
	return folders, nil
}

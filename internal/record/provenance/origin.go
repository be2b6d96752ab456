package provenance

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
)

// Origin is what a record says of how its model was trained.
type Origin struct {
	Recipe *recipe.Recipe
	Data   run.DataReport
	// GGUF names the file that was exported beside the record, if any.
	GGUF string
	// ImageTokens is from that export's report.
	ImageTokens *[2]int
}

// OriginOf returns nil for a folder without a record of tutti's.
func OriginOf(folder string) (*Origin, error) {
	record, err := decode[struct {
		Format  int             `json:"tutti_record"`
		Recipe  json.RawMessage `json:"recipe"`
		Data    json.RawMessage `json:"data"`
		PathsID string          `json:"paths_id"`
		Export  struct {
			GGUF struct {
				File        string
				ImageTokens *[2]int `json:"image_tokens"`
			}
		}
	}](folder)
	if err != nil || record == nil || record.Format == 0 {
		return nil, err
	}
	origin := &Origin{GGUF: record.Export.GGUF.File, ImageTokens: record.Export.GGUF.ImageTokens}
	if origin.Recipe, err = recipe.Recorded(record.Recipe, RecallPaths(record.PathsID)); err == nil {
		err = json.Unmarshal(record.Data, &origin.Data)
	}
	if err != nil {
		path := filepath.Join(folder, RecordFile)
		return nil, fmt.Errorf("%s cannot be read (%w); upgrade tutti, or restore or remove that file", path, err)
	}
	return origin, nil
}

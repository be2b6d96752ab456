package run

// DataReport accounts for the training data.
type DataReport struct {
	Shape         string `json:"shape"`
	Rows          int    `json:"rows"`
	Tokens        int    `json:"tokens"`
	TrainedTokens int    `json:"trained_tokens"`
	Longest       int    `json:"longest"`
	// LongestExample is the longest that trains, once rows are cut or split. A stored run may have none.
	LongestExample  int `json:"longest_example,omitempty"`
	TruncatedRows   int `json:"truncated_rows"`
	TruncatedTokens int `json:"truncated_tokens"`
	SplitRows       int `json:"split_rows"`
	DroppedRows     int `json:"dropped_rows"`
	EmptyRows       int `json:"empty_rows"`
	EvalRows        int `json:"eval_rows"`
	// Objective is empty in the runs of releases that had only SFT.
	Objective string `json:"objective,omitempty"`
	// ExcludedRows are those that the data itself marks as not for training.
	ExcludedRows int `json:"excluded_rows,omitempty"`
	// Images includes those of rows that are held out.
	Images int `json:"images,omitempty"`
	// Fingerprint stands for the tokens and their labels. A stored run may have none.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Labels are those of a classifier's rows.
	Labels []string `json:"labels,omitempty"`
	// Sources is for a mixture.
	Sources []SourceReport `json:"sources,omitempty"`
}

// SourceReport counts what one source gave, held-out rows included.
type SourceReport struct {
	Name   string `json:"name"`
	Shape  string `json:"shape"`
	Rows   int    `json:"rows"`
	Tokens int    `json:"tokens"`
}

// Image is one of an example's. Path is empty if its row holds or fetches it. The size is the file's.
type Image struct {
	Path   string `json:"path"`
	Width  int    `json:"width"`
	Height int    `json:"height"`
	Tokens int    `json:"tokens"`
}

// DataOf returns a run's latest data report, which is empty if there is none.
func DataOf(events []Event) (report DataReport) {
	for _, e := range events {
		if e.Data != nil {
			report = *e.Data
		}
	}
	return report
}

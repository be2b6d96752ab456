package run

// DataReport accounts for the training data.
type DataReport struct {
	Shape           string `json:"shape"`
	Rows            int    `json:"rows"`
	Tokens          int    `json:"tokens"`
	TrainedTokens   int    `json:"trained_tokens"`
	Longest         int    `json:"longest"`
	TruncatedRows   int    `json:"truncated_rows"`
	TruncatedTokens int    `json:"truncated_tokens"`
	SplitRows       int    `json:"split_rows"`
	DroppedRows     int    `json:"dropped_rows"`
	EmptyRows       int    `json:"empty_rows"`
	EvalRows        int    `json:"eval_rows"`
	// ExcludedRows say themselves that they are not to train.
	ExcludedRows int `json:"excluded_rows,omitempty"`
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

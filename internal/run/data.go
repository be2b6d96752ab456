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
}

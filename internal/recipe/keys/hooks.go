package keys

var hooks = []Key{
	{Names: "tutti.preprocess", Type: Word, Meaning: "`FILE.py:NAME`. [`NAME(row)`](hooks.md#preprocess) gives a " +
		"row, a list of rows, or `None`."},
	{Names: "tutti.loss", Type: Word, Feeds: "train.loss", Objectives: SFT,
		Meaning: "`FILE.py:NAME`. [`NAME(log_probs, row)`](hooks.md#loss) gives one example's summed loss."},
	{Names: "tutti.callbacks", Type: Words, Feeds: "train.callbacks",
		Meaning: "Each is `FILE.py:NAME`. [`NAME(metrics)`](hooks.md#callbacks) is called at each logged step, and " +
			"may add metrics or stop the run."},
}

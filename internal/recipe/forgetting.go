package recipe

import (
	"cmp"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

const (
	retainKey = "tutti.retain"
	// training_hub advises this to start with.
	defaultUnfreezeRatio = 0.25
)

// locateRetained settles tutti.retain, whose file is found like any other input.
func locateRetained(d *Draft) {
	name := d.text(retainKey)
	if name == "" {
		d.Ignore(retainKey+" is off", "tutti.retain_weight")
		return
	}
	if d.Train.Eaft {
		d.contradict(retainKey, "use_eaft", "choose one")
	}
	d.Train.Retain = &Retain{Weight: Value[float64](d, "tutti.retain_weight")}
	if name == keys.Shipped {
		return
	}
	problems := len(d.problems)
	file := d.Stub(retainKey, name, DataFile)
	if file == "" {
		file = d.Find(name)
	}
	switch {
	case len(d.problems) > problems:
	case file == "":
		d.FailMissing(retainKey, name)
	case isDir(file) || formatOf(file) == "":
		d.Fail(retainKey, "%s is not a file of prompts; write true, or name one file that ends in %s",
			name, strings.Join(formats, ", "))
	}
	d.Train.Retain.File = file
}

// settleOSFT leaves a ratio above 0 only if that method trains.
func settleOSFT(d *Draft, method string) {
	if method != "osft" {
		if d.Train.UnfreezeRatio > 0 {
			d.Fail("unfreeze_rank_ratio", "belongs to OSFT; set peft_method: osft, or remove it")
		}
		return
	}
	d.Train.UnfreezeRatio = cmp.Or(d.Train.UnfreezeRatio, defaultUnfreezeRatio)
	if d.Has("dtype") && d.Model.Dtype != "float32" {
		d.Notice("dtype: OSFT keeps its weights in float32, since rounding would move the frozen directions; " +
			"bf16 decides the arithmetic")
	}
	d.Model.Dtype = "float32"
}

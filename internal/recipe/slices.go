package recipe

import (
	"regexp"
	"strconv"
	"strings"
)

var slicedSplit = regexp.MustCompile(`^[\w.-]+\[(?:(-?[\d_]{1,15})(%?))?:(?:(-?[\d_]{1,15})(%?))?\]$`)

// splitName is a split's name without its slice.
func splitName(split string) string {
	return split[:strings.IndexAny(split+"[", "[+")]
}

// sliceOf reads a split of local files, such as train[:20%], as the datasets library does. It is nil for a whole split.
func (f *inputFinder) sliceOf(key, split string) *Slice {
	if !strings.ContainsAny(split, "[+") {
		return nil
	}
	match := slicedSplit.FindStringSubmatch(strings.ReplaceAll(split, " ", ""))
	if match == nil {
		f.Fail(key, "the split %q cannot be taken from files; write one slice, such as train[:20%%] or train[100:], "+
			"and list several under datasets", split)
		return nil
	}
	slice := &Slice{Percent: match[2]+match[4] != ""}
	for text, bound := range map[*string]**int{&match[1]: &slice.Start, &match[3]: &slice.End} {
		if number, err := strconv.Atoi(strings.ReplaceAll(*text, "_", "")); err == nil {
			*bound = &number
			if slice.Percent && max(number, -number) > 100 {
				f.Fail(key, "the split %q goes past 100%%", split)
			}
		}
	}
	return slice
}

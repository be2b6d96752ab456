package rollout

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// difference lists the settings in which two states of an object differ.
func difference(before, after *unstructured.Unstructured) []string {
	settings := func(o *unstructured.Unstructured) map[string]any {
		fields := o.DeepCopy().Object
		delete(fields, "status")
		for _, own := range []string{"managedFields", "generation", "resourceVersion"} {
			unstructured.RemoveNestedField(fields, "metadata", own)
		}
		return fields
	}
	return compare("", settings(before), settings(after))
}

func compare(path string, before, after any) (lines []string) {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	oldMap, wasMap := before.(map[string]any)
	newMap, isMap := after.(map[string]any)
	oldList, _ := before.([]any)
	newList, _ := after.([]any)
	oldText, _ := before.(string)
	newText, _ := after.(string)
	switch {
	case (wasMap || before == nil) && (isMap || after == nil):
		keys := slices.Concat(slices.Collect(maps.Keys(oldMap)), slices.Collect(maps.Keys(newMap)))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			lines = append(lines, compare(strings.TrimPrefix(path+"."+key, "."), oldMap[key], newMap[key])...)
		}
	case len(oldList) > 0 && len(oldList) == len(newList):
		for i := range oldList {
			lines = append(lines, compare(fmt.Sprintf("%s[%d]", path, i), oldList[i], newList[i])...)
		}
	case strings.Contains(oldText+newText, "\n"):
		lines = compareText(path, oldText, newText)
	default:
		lines = []string{fmt.Sprintf("%s: %s -> %s", path, show(before), show(after))}
	}
	return lines
}

// compareText looks into the configuration files that some fields hold.
func compareText(path, before, after string) (lines []string) {
	var oldValue, newValue map[string]any
	if json.Unmarshal([]byte(before), &oldValue) == nil && json.Unmarshal([]byte(after), &newValue) == nil {
		lines = compare(path, oldValue, newValue)
	} else {
		for _, side := range [][3]string{{"-", before, after}, {"+", after, before}} {
			other := strings.Split(side[2], "\n")
			for line := range strings.SplitSeq(side[1], "\n") {
				if line != "" && !slices.Contains(other, line) {
					lines = append(lines, fmt.Sprintf("%s: %s %s", path, side[0], line))
				}
			}
		}
	}
	if len(lines) == 0 {
		return []string{path + ": the same text in another layout"}
	}
	return lines
}

func show(value any) string {
	const longest = 200
	if value == nil {
		return "(unset)"
	}
	text, _ := json.Marshal(value)
	if len(text) > longest {
		return strings.ToValidUTF8(string(text[:longest]), "") + "..."
	}
	return string(text)
}

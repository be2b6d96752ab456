package v1

import (
	"reflect"
	"testing"

	"sigs.k8s.io/randfill"
)

func TestDeepCopyIsEqualAndSharesNothing(t *testing.T) {
	for seed := range int64(20) {
		var list PyTorchJobList
		randfill.NewWithSeed(seed).NilChance(0).NumElements(1, 1).Fill(&list)
		copied := list.DeepCopyObject()
		if !reflect.DeepEqual(&list, copied) {
			t.Fatalf("seed %d: the copy differs", seed)
		}
		assertDisjoint(t, "list", reflect.ValueOf(&list), reflect.ValueOf(copied))
	}
}

func assertDisjoint(t *testing.T, path string, a, b reflect.Value) {
	t.Helper()
	kind := a.Kind()
	if kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		if a.IsNil() || a.Type().Elem().Size() == 0 {
			return
		}
		if a.Pointer() == b.Pointer() {
			t.Fatalf("%s is shared", path)
		}
	}
	switch kind {
	case reflect.Pointer:
		assertDisjoint(t, path, a.Elem(), b.Elem())
	case reflect.Slice:
		for i := range a.Len() {
			assertDisjoint(t, path+"[]", a.Index(i), b.Index(i))
		}
	case reflect.Map:
		for _, key := range a.MapKeys() {
			assertDisjoint(t, path+"[]", a.MapIndex(key), b.MapIndex(key))
		}
	case reflect.Struct:
		for i := range a.NumField() {
			if f := a.Type().Field(i); f.IsExported() {
				assertDisjoint(t, path+"."+f.Name, a.Field(i), b.Field(i))
			}
		}
	}
}

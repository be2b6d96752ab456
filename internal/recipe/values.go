package recipe

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/keys"
)

// setDefaults must precede the reading of any of the keys.
func (d *Draft) setDefaults(known []keys.Key) {
	for _, k := range known {
		if k.Field == "" {
			d.values[k.Name()] = k.Type.New()
		}
		if text := cmp.Or(k.Defaults[d.dialect.Name], k.Default); text != "" {
			if err := d.parse(k, &yaml.Node{Kind: yaml.ScalarNode, Value: text}); err != nil {
				panic(fmt.Sprintf("the default of %s: %v", k.Name(), err))
			}
		}
	}
}

// parse puts a key's value where the table says.
func (d *Draft) parse(k keys.Key, node *yaml.Node) error {
	switch {
	case k.Field != "":
		return k.Type.Parse(d.field(k.Field), node)
	case k.Type.GoType == keys.Anything.GoType:
		_, err := k.Type.Read(node)
		return err
	}
	return k.Type.Parse(d.values[k.Name()], node)
}

// field returns a pointer to a field such as train.batch_size.
func (d *Draft) field(path string) any {
	dot := strings.LastIndex(path, ".")
	section := map[string]any{
		"model": &d.Model, "lora": &d.lora, "data": &d.Data, "optimizer": &d.Optimizer, "train": &d.Train,
		"kernels": &d.kernels, "scoring": &d.scoring, "objective": &d.objective, "objective.sampling": &d.rounds,
		"log": &d.Log, "eval": &d.Eval, "save": &d.Save, "output": &d.Output, "placement": &d.Placement,
		"objective.sampling.toolset": &d.toolset, "objective.sampling.server": &d.samplingServer, "layout": &d.layout,
	}[path[:dot]]
	name := strings.ReplaceAll(path[dot+1:], "_", "")
	field := reflect.ValueOf(section).Elem().FieldByNameFunc(func(f string) bool { return strings.EqualFold(f, name) })
	if !field.IsValid() {
		panic("there is no field " + path + "; run `make generate`")
	}
	return field.Addr().Interface()
}

// slot points to the value of a key that has no Field. A wrong name or type is a bug, and must not pass for unset.
func slot[T any](r *keyReader, key string) *T {
	value, ok := r.values[key].(*T)
	if !ok {
		panic(fmt.Sprintf("%s is not a key of type %s without a field", key, reflect.TypeFor[T]()))
	}
	return value
}

// Value returns what was given for a key that has no Field, or else its default.
func Value[T any](d *Draft, key string) T { return *slot[T](d.keyReader, key) }

// Flag is Value for a keys.Flag.
func (r *keyReader) Flag(key string) bool { return *slot[bool](r, key) }

func (r *keyReader) text(key string) string { return *slot[string](r, key) }

func (r *keyReader) whole(key string) int { return *slot[int](r, key) }

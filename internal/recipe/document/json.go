package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

func parseJSON(text string) (*yaml.Node, bool) {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") || !json.Valid([]byte(text)) {
		return nil, false
	}
	p := jsonParser{decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	return p.value(), true
}

// jsonParser reads text that is known to be valid.
type jsonParser struct {
	decoder      *json.Decoder
	text         string
	offset, line int
}

func (p *jsonParser) value() *yaml.Node {
	token, _ := p.decoder.Token()
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.decoder.More() {
			node.Content = append(node.Content, p.value())
		}
		_, _ = p.decoder.Token()
	case string:
		node.Tag, node.Value, node.Style = "!!str", token, yaml.DoubleQuotedStyle
	case nil:
		node.Value = "null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node
}

// jsonProblem gives a broken JSON file JSON's error, which is more exact than YAML's.
func jsonProblem(path, text string) (Problem, bool) {
	var syntax *json.SyntaxError
	if !strings.EqualFold(filepath.Ext(path), ".json") || !errors.As(json.Unmarshal([]byte(text), new(any)), &syntax) {
		return Problem{}, false
	}
	line := 1 + strings.Count(text[:max(0, syntax.Offset-1)], "\n")
	return Problem{
		File:    path,
		Line:    line,
		Message: "not valid JSON: " + syntax.Error() + "; check the commas and quotes",
	}, true
}

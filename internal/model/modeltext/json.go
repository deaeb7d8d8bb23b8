package modeltext

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// maxJSON bounds what aliases may expand to.
const maxJSON = 1 << 20

// JSON converts a file that holds a map, with its values typed as in a model and its own keys in order.
func JSON(name string, content []byte) (json.RawMessage, error) {
	if trimmed := bytes.TrimSpace(content); bytes.HasPrefix(trimmed, []byte("{")) && json.Valid(trimmed) {
		return trimmed, nil
	}
	d, err := Parse(name, content)
	if err != nil {
		return nil, err
	}
	if d.data == nil {
		return json.RawMessage("{}"), nil
	}
	var out bytes.Buffer
	if err := writeJSON(&out, d.root); err != nil {
		return nil, d.located(err)
	}
	return out.Bytes(), nil
}

func writeJSON(out *bytes.Buffer, n *yaml.Node) error {
	if out.Len() > maxJSON {
		return faultAt(n, "there is too much data")
	}
	brackets := "[]"
	switch n.Kind {
	case yaml.AliasNode:
		return writeJSON(out, n.Alias)
	case yaml.ScalarNode:
		value, _ := python.Scalar(n) // Parse has read it
		data, err := json.Marshal(value)
		if f, ok := value.(float64); ok && err == nil {
			data = []byte(python.YAMLFloat(f))
		}
		if out.Write(data); err != nil {
			return faultAt(n, "JSON cannot carry this value; quote it")
		}
		return nil
	case yaml.MappingNode:
		brackets = "{}"
	default:
	}
	out.WriteByte(brackets[0])
	for i, child := range n.Content {
		isValue := n.Kind == yaml.MappingNode && i%2 == 1
		if i > 0 && !isValue {
			out.WriteByte(',')
		}
		if yamldoc.IsMergeKey(child) {
			return faultAt(child, "<< is not read here; write the keys out")
		}
		if n.Kind == yaml.MappingNode && !isValue {
			key, _ := json.Marshal(child.Value)
			fmt.Fprintf(out, "%s:", key)
		} else if err := writeJSON(out, child); err != nil {
			return err
		}
	}
	return out.WriteByte(brackets[1])
}

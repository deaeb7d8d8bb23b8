package modeltext

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
)

// maxJSON limits the size of the output in bytes, because aliases can expand a small file enormously.
const maxJSON = 1 << 20

// JSON converts a YAML file that holds a map to JSON. Values get the types that reclass would give them, and keys keep
// their order.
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
		return nil, d.withLocation(err)
	}
	return out.Bytes(), nil
}

func writeJSON(out *bytes.Buffer, n *yaml.Node) error {
	if out.Len() > maxJSON {
		return errorAt(n, "there is too much data: as JSON, the file may have at most %d MiB", maxJSON>>20)
	}
	brackets := "[]"
	switch n.Kind {
	case yaml.AliasNode:
		return writeJSON(out, n.Alias)
	case yaml.ScalarNode:
		value, _ := python.Scalar(n) // cannot fail: Parse has already checked every scalar
		data, err := json.Marshal(value)
		if f, ok := value.(float64); ok && err == nil {
			data = []byte(python.YAMLFloat(f))
		}
		if err != nil {
			return errorAt(n, "JSON cannot represent this value; quote it")
		}
		out.Write(data)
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
			return errorAt(child, "merge keys (<<) are not supported in this file; write the keys out")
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

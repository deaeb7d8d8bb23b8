package yamldoc

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// readJSON converts valid JSON to YAML nodes, and returns nil for null. The YAML parser cannot do this job, because it
// rejects some valid JSON, such as the surrogate pairs that Python writes.
func readJSON(data []byte) *yaml.Node {
	r := &jsonReader{data: data, decoder: json.NewDecoder(bytes.NewReader(data)), line: 1}
	r.decoder.UseNumber()
	if root := r.node(); root.Tag != "!!null" {
		return root
	}
	return nil
}

type jsonReader struct {
	data    []byte
	decoder *json.Decoder
	offset  int64 // newlines have been counted up to this byte
	line    int
}

func (r *jsonReader) node() *yaml.Node {
	token, _ := r.decoder.Token() // cannot fail: the caller checked that the JSON is valid
	r.line += bytes.Count(r.data[r.offset:r.decoder.InputOffset()], []byte("\n"))
	r.offset = r.decoder.InputOffset()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case nil:
		n.Tag, n.Value = "!!null", "null"
	case string:
		n.Tag, n.Style, n.Value = "!!str", yaml.DoubleQuotedStyle, token
	case bool:
		n.Tag, n.Value = "!!bool", strconv.FormatBool(token)
	case json.Number:
		n.Tag, n.Value = "!!float", decimal(token)
	case json.Delim:
		n.Kind, n.Tag = yaml.SequenceNode, "!!seq"
		if token == '{' {
			n.Kind, n.Tag = yaml.MappingNode, "!!map"
		}
		for r.decoder.More() {
			n.Content = append(n.Content, r.node())
		}
		_, _ = r.decoder.Token() // the closing bracket
	}
	return n
}

// decimal rewrites a number without its exponent, so 1.25e1 becomes 12.5. Very large and very small numbers are left as
// they are.
func decimal(number json.Number) string {
	if strings.ContainsAny(string(number), "eE") {
		if value, err := number.Float64(); err == nil && math.Abs(value) < 1e15 && math.Abs(value) > 1e-15 {
			return strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	return string(number)
}

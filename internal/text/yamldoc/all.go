package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"
)

// ReadAll is Read for a file of any number of documents. It leaves out the empty ones.
func ReadAll(data []byte) (roots []*yaml.Node, _ *Fault) {
	if text := bytes.TrimPrefix(data, []byte("\uFEFF")); json.Valid(text) {
		if root := readJSON(text); root != nil {
			roots = append(roots, root)
		}
		return roots, nil
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return roots, checkTags(&yaml.Node{Content: roots})
		case err != nil:
			return nil, Explain(err, data)
		case document.Content[0].ShortTag() != "!!null":
			roots = append(roots, document.Content[0])
		}
	}
}

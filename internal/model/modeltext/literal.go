// Package modeltext writes the YAML of a reclass model: values that reclass reads back as they were given, and edits
// that leave the rest of a file as it was typed.
package modeltext

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/python"
)

// Reference is the path of a parameter, such as _param:x. It is the only value that Literal writes as ${...}.
type Reference string

// ordered is a map that keeps its order, as the resolver's do.
type ordered interface{ All() iter.Seq2[string, any] }

// Literal returns the YAML that reclass reads as exactly this value, which comes from JSON or from the resolver.
// Text stays text, whatever it looks like. An error does not quote the value, which may be a password.
func Literal(value any) (*yaml.Node, error) { return literal(value, false) }

func literal(value any, inList bool) (*yaml.Node, error) {
	switch v := value.(type) {
	case nil:
		return plain("null"), nil
	case bool, int64, *big.Int:
		return plain(fmt.Sprint(v)), nil
	case float64:
		return plain(python.YAMLFloat(v)), nil
	case json.Number:
		if !strings.ContainsAny(string(v), ".eE") {
			return plain(string(v)), nil
		}
		f, err := v.Float64()
		return plain(python.YAMLFloat(f)), err
	case string:
		escaped, err := escape(v)
		return text(escaped), err
	case Reference:
		if strings.ContainsAny(string(v), "${}\\\t") {
			return nil, errors.New("is not the name of a parameter")
		}
		return text("${" + string(v) + "}"), nil
	case []string:
		return list(v)
	case []any:
		return list(v)
	case map[string]any:
		return mapping(func(yield func(string, any) bool) {
			for _, key := range slices.Sorted(maps.Keys(v)) {
				if !yield(key, v[key]) {
					return
				}
			}
		}, inList)
	case ordered:
		return mapping(v.All(), inList)
	}
	return nil, fmt.Errorf("a %T cannot be written to a model", value)
}

func list[T any](items []T) (*yaml.Node, error) {
	n := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		element, err := literal(item, true)
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, element)
	}
	return n, nil
}

func mapping(entries iter.Seq2[string, any], inList bool) (*yaml.Node, error) {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for key, value := range entries {
		if !utf8.ValidString(key) || (!inList && (key == "" || key != bare(key))) {
			return nil, fmt.Errorf("the key %.80q is empty, or starts with the ~ or = that reclass takes for an order", key)
		}
		element, err := literal(value, inList)
		if err != nil {
			return nil, fmt.Errorf("%.80s: %w", key, err)
		}
		n.Content = append(n.Content, text(key), element)
	}
	return n, nil
}

// bare drops the mark of an override or a constant from a key.
func bare(key string) string {
	if strings.HasPrefix(key, "~") || strings.HasPrefix(key, "=") {
		return key[1:]
	}
	return key
}

var (
	sentinels = strings.NewReplacer("${", `\${`, "$[", `\$[`)
	// unescapable finds what reclass alters in text that has a sentinel, however that is escaped.
	unescapable = regexp.MustCompile(`\t|\\\$[{\[]|\\\\[}\]]`)
)

func escape(s string) (string, error) {
	escaped := sentinels.Replace(s)
	switch {
	case !utf8.ValidString(s):
		return "", errors.New("is not UTF-8 text")
	case escaped != s && unescapable.MatchString(s):
		return "", errors.New("reclass has no way to write text with both ${ or $[, and a tab or a backslash before a bracket")
	}
	return escaped, nil
}

func plain(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// text quotes what YAML 1.1 would read as another type. The encoder quotes whatever else needs it.
func text(s string) *yaml.Node {
	n := plain(s)
	typed, err := python.Scalar(n)
	if n.Tag = "!!str"; err != nil || typed != s || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// Render returns a file that holds a node, laid out as salt-formula-reclass lays its files out.
func Render(n *yaml.Node) ([]byte, error) { return render(n, true) }

func render(n *yaml.Node, compactLists bool) ([]byte, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	if encoder.SetIndent(2); compactLists {
		encoder.CompactSeqIndent()
	}
	err := errors.Join(encoder.Encode(n), encoder.Close())
	return []byte(out.String()), err
}

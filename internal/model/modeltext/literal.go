// Package modeltext writes the YAML files of a reclass model. It formats values so that reclass reads them back
// unchanged, and edits one entry of a file without reformatting the rest.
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

// ordered is a map that keeps its keys in order, such as the resolver's Map.
type ordered interface{ All() iter.Seq2[string, any] }

// Literal returns a YAML node that reclass reads as exactly the given value. The value must come from decoded JSON or
// from the resolver. A string stays a string, even if it looks like a number or a reference. An error never quotes the
// value, which may be a password.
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
			return nil, errors.New("is not the name of a parameter: a name cannot contain $, {, }, a backslash or a tab")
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
	return nil, fmt.Errorf("a value of type %T cannot be written to a model", value)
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
		if !utf8.ValidString(key) || (!inList && (key == "" || key != withoutPrefix(key))) {
			return nil, fmt.Errorf("the key %.80q is empty, is not UTF-8, or starts with ~ or =, "+
				"which reclass reads as an override or a constant", key)
		}
		element, err := literal(value, inList)
		if err != nil {
			return nil, fmt.Errorf("%.80s: %w", key, err)
		}
		n.Content = append(n.Content, text(key), element)
	}
	return n, nil
}

// withoutPrefix removes the ~ (override) or = (constant) from the start of a key.
func withoutPrefix(key string) string {
	if strings.HasPrefix(key, "~") || strings.HasPrefix(key, "=") {
		return key[1:]
	}
	return key
}

var (
	// sentinels escapes the ${ that starts a reference and the $[ that starts an inventory query.
	sentinels = strings.NewReplacer("${", `\${`, "$[", `\$[`)
	// unescapable matches the sequences that reclass alters in any text that contains ${ or $[, even an escaped one.
	unescapable = regexp.MustCompile(`\t|\\\$[{\[]|\\\\[}\]]`)
)

func escape(s string) (string, error) {
	escaped := sentinels.Replace(s)
	switch {
	case !utf8.ValidString(s):
		return "", errors.New("is not UTF-8 text")
	case escaped != s && unescapable.MatchString(s):
		return "", errors.New("reclass would alter this text: " +
			"text that contains ${ or $[ cannot also contain a tab, or a backslash before a bracket")
	}
	return escaped, nil
}

func plain(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// text returns a string node. It forces quotes if YAML 1.1 would read the text as another type, or if the text has
// unprintable characters. The encoder adds quotes in the other cases that need them.
func text(s string) *yaml.Node {
	n := plain(s)
	typed, err := python.Scalar(n)
	n.Tag = "!!str"
	if err != nil || typed != s || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// Render formats a node as a YAML file, in the layout that salt-formula-reclass uses.
func Render(n *yaml.Node) ([]byte, error) { return render(n, true) }

func render(n *yaml.Node, compactLists bool) ([]byte, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if compactLists {
		encoder.CompactSeqIndent()
	}
	err := errors.Join(encoder.Encode(n), encoder.Close())
	return []byte(out.String()), err
}

package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

// templateKey is the key in {"$template": …}, which stands in a stored parameter for a value that depends on the target
// or on the run. A plan may not use the key itself.
const templateKey = "$template"

// maxFilled limits the text that values may add to one template, in bytes.
const maxFilled = 4 << 20

// template is a text value with its ${{ }} already parsed. A value that is filled in is therefore never parsed again.
type template struct {
	Parts []part `json:"parts"`
	// As is the type that the parameter needs. If List is set, it needs a list of that type.
	As   kind `json:"as,omitempty"`
	List bool `json:"list,omitempty"`
	// Script means that another program parses the text, so each value must be a plainWord.
	Script bool `json:"script,omitempty"`
}

// part is a path, or else a text.
type part struct {
	Path string `json:"path,omitempty"`
	Text string `json:"text,omitempty"`
	// Variable is set if Text is the value of that variable. Unlike the plan's own text, it is escaped in a URL.
	Variable string `json:"variable,omitempty"`
}

// kind is the type of a parameter. The empty kind takes a value of any type.
type kind string

const (
	textKind   kind = "text"
	flagKind   kind = "flag"
	numberKind kind = "number"
)

// unknown is the value of a path that has none yet. A template gives a made-up value of the right type for it.
type unknown struct{}

// wholePath returns the template's path if the template is only that path, and otherwise "".
func (t template) wholePath() string {
	if len(t.Parts) != 1 {
		return ""
	}
	return t.Parts[0].Path
}

// fill returns the template's value.
func (t template) fill(find Lookup) (value any, err error) {
	if t.Script {
		find = onlyPlainWords(find)
	}
	path := t.wholePath()
	if path == "" {
		value, err = join(t.Parts, find)
	} else {
		value, err = find(path)
	}
	if err != nil {
		return nil, err
	}
	if value, err = t.convert(value); err != nil {
		return nil, fmt.Errorf("%s %w", cmp.Or(path, "the value"), err)
	}
	return value, nil
}

var (
	// plainWord matches a text that can add no key to YAML and no command to a shell script, whether it is quoted or not.
	plainWord      = regexp.MustCompile(`^\w([\w.:/@+-]*\w)?$`)
	errNoPlainWord = errors.New("must be one word of letters, digits and . : / @ + - _, because another program parses this text")
)

func onlyPlainWords(find Lookup) Lookup {
	return func(path string) (any, error) {
		value, err := find(path)
		if text, _ := singleValue(value); err == nil && !plainWord.MatchString(text) {
			return nil, fmt.Errorf("%s %w", path, errNoPlainWord)
		}
		return value, err
	}
}

func (t template) convert(value any) (_ any, err error) {
	if len(action.References(value)) > 0 {
		return nil, errors.New("looks like a reference to a secret or a file, which only the plan itself may hold")
	}
	if !t.List {
		return t.As.convert(value)
	}
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	converted := make([]any, len(items))
	for i, item := range items {
		if converted[i], err = t.As.convert(item); err != nil {
			return nil, err
		}
	}
	return converted, nil
}

// convert reads a value as the parser would read it in a plan: "22" will do for a number, and 22 for a text.
func (k kind) convert(value any) (any, error) {
	if _, isUnknown := value.(unknown); isUnknown && k == flagKind {
		return false, nil
	} else if isUnknown {
		value = "1"
	}
	if k == "" {
		return value, nil
	}
	text, err := singleValue(value)
	flag, isFlag := flags[strings.ToLower(text)]
	switch {
	case err != nil || k == textKind:
		return text, err
	case k == flagKind && isFlag:
		return flag, nil
	case k == flagKind:
		return nil, fmt.Errorf("must be true or false, not %.40q", text)
	}
	if _, err := strconv.ParseFloat(text, 64); err != nil || !json.Valid([]byte(text)) {
		return nil, fmt.Errorf("must be a number, not %.40q", text)
	}
	return json.Number(text), nil
}

// singleValue returns a text, a number or a flag as text.
func singleValue(value any) (string, error) {
	switch value := value.(type) {
	case string:
		return value, nil
	case unknown:
		return "1", nil
	case []any, map[string]any, nil:
		return "", errors.New("must be a single value here, not a list or a map")
	}
	data, err := json.Marshal(value)
	return string(data), err
}

// join returns the parts as one text.
func join(parts []part, find Lookup) (string, error) {
	var out strings.Builder
	added := 0
	for _, p := range parts {
		name := cmp.Or(p.Path, p.Variable)
		if name == "" {
			out.WriteString(p.Text)
			continue
		}
		var value any = p.Text
		var err error
		if p.Path != "" {
			if value, err = find(p.Path); err != nil {
				return "", err
			}
		}
		text, err := singleValue(value)
		if err == nil {
			text, err = escapeInURL(out.String(), text)
		}
		if err != nil {
			return "", fmt.Errorf("%s %w", name, err)
		}
		if added += len(text); added > maxFilled {
			return "", fmt.Errorf("the values in one text may have at most %d MiB", maxFilled>>20)
		}
		out.WriteString(text)
	}
	return out.String(), nil
}

var (
	urlStart = regexp.MustCompile(`^(?i)https?://`)
	hostText = regexp.MustCompile(`^[\w.:\[\]-]*$`)
)

// escapeInURL escapes a value for its place in a URL. before is the text that precedes the value. If that text does not
// begin with http:// or https://, the value is not in a URL, and stays as it is.
func escapeInURL(before, value string) (string, error) {
	start := urlStart.FindString(before)
	rest := before[len(start):]
	switch {
	case start == "":
		return value, nil
	case strings.ContainsAny(rest, "?#"):
		return url.QueryEscape(value), nil
	case strings.Contains(rest, "/") && (value == "." || value == ".."):
		return "", fmt.Errorf("is %q, which would change the URL's directory", value)
	case strings.Contains(rest, "/"):
		return url.PathEscape(value), nil
	case rest == "" && isIP(value) && strings.Contains(value, ":"):
		return "[" + strings.ReplaceAll(value, "%", "%25") + "]", nil
	case !hostText.MatchString(value):
		return "", fmt.Errorf("stands for a URL's host, so it cannot be %.40q. A value that has a path must begin the URL", value)
	}
	return value, nil
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

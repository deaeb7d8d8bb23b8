package cli

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/model/modeltext"
	"github.com/muster-fleet/muster/internal/text/textfile"
)

// requireArgs makes a command take exactly one argument for each name. The names appear in the error message.
func requireArgs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) {
			return fmt.Errorf("%s takes %s; see --help", cmd.CommandPath(), strings.Join(names, " and "))
		}
		return nil
	}
}

// textLikeNumber matches JSON numbers whose spelling would be lost if they were parsed, such as the version 22.10 and the
// hash 12e4.
var textLikeNumber = regexp.MustCompile(`^-?\d+(\.\d+0|\.\d{16,}|(\.\d+)?[eE].*)$|^-0$`)

// parseValue returns an argument's value as JSON, if the argument is valid JSON. Otherwise it returns the argument as text.
func parseValue(text string) (value any) {
	if !json.Valid([]byte(text)) || textLikeNumber.MatchString(text) || text != strings.TrimSpace(text) {
		return text
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // cannot fail, because the text is valid JSON
	return value
}

// mapFlags are two flags that build one map. whole gives the entire map, and each KEY=VALUE in pairs overrides one key.
type mapFlags struct {
	whole string
	pairs []string
}

func (f mapFlags) read(flag string) (map[string]any, error) {
	data, err := readMap(flag, f.whole)
	if err != nil {
		return nil, err
	}
	values := map[string]any{}
	if data != nil {
		values, _ = parseValue(string(data)).(map[string]any)
	}
	for _, pair := range f.pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("%.20q… needs the form KEY=VALUE", pair)
		}
		values[key] = parseValue(value)
	}
	return values, nil
}

// readMap returns a flag's map as JSON. A value that starts with { is the map itself. Any other value is a file's name.
func readMap(flag, value string) (json.RawMessage, error) {
	if value == "" {
		return nil, nil
	}
	name, text := "--"+flag, []byte(value)
	if !strings.HasPrefix(strings.TrimSpace(value), "{") {
		var err error
		text, err = textfile.Read(value, 1)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		name = value
	}
	return modeltext.JSON(name, text)
}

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

// takes demands the named arguments.
func takes(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) {
			return fmt.Errorf("%s takes %s; see --help", cmd.CommandPath(), strings.Join(names, " and "))
		}
		return nil
	}
}

// spelt matches the numbers that are more than their value, such as the version 22.10 and the hash 12e4.
var spelt = regexp.MustCompile(`^-?\d+(\.\d+0|\.\d{16,}|(\.\d+)?[eE].*)$|^-0$`)

// typedValue reads an argument as JSON if it is that, and otherwise as text.
func typedValue(text string) (value any) {
	if !json.Valid([]byte(text)) || spelt.MatchString(text) || text != strings.TrimSpace(text) {
		return text
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it is valid
	return value
}

// valueFlags are a map given whole, and single keys that are laid over it.
type valueFlags struct {
	whole string
	pairs []string
}

func (f valueFlags) read(flag string) (map[string]any, error) {
	data, err := readMap(flag, f.whole)
	if err != nil {
		return nil, err
	}
	values := map[string]any{}
	if data != nil {
		values, _ = typedValue(string(data)).(map[string]any)
	}
	for _, pair := range f.pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("%.20q… needs the form KEY=VALUE", pair)
		}
		values[key] = typedValue(value)
	}
	return values, nil
}

// readMap returns as JSON the map that a flag holds, or that is in the file that it names.
func readMap(flag, value string) (json.RawMessage, error) {
	if value == "" {
		return nil, nil
	}
	name, text := "--"+flag, []byte(value)
	if !strings.HasPrefix(strings.TrimSpace(value), "{") {
		var err error
		if text, err = textfile.Read(value, 1); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		name = value
	}
	return modeltext.JSON(name, text)
}

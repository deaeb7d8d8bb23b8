package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/text/textfile"

	"github.com/muster-fleet/muster/pkg/action"
)

// setting is one key, with the function that parses and stores its value.
type setting struct {
	key    string
	set    func(string) error
	isPath bool
	// isSecret means that the user may set KEY_file instead, to the name of a file that holds the value.
	isSecret bool
	// isList allows a YAML list. set receives its entries joined by commas.
	isList bool
	// alias is a second environment variable for the setting, such as NATS_URL, which other tools read too.
	alias string
	// help and byDefault are the setting's meaning and its default, for the reference page.
	help, byDefault string
}

func text(into *string) func(string) error {
	return func(value string) error {
		*into = value
		return nil
	}
}

func duration(into *time.Duration) func(string) error {
	return func(value string) error {
		if err := (action.Setting{Type: action.DurationSetting, Min: action.Duration(time.Second)}).Check(value); err != nil {
			return err
		}
		return (*action.Duration)(into).UnmarshalText([]byte(value))
	}
}

// value is a setting's value from one source: a flag, an environment variable or muster.yaml.
type value struct {
	text   string
	origin string // where the value was set, for error messages
	dir    string // the directory from which a relative path starts
	given  bool   // the source has the key, even if its text is empty
}

// source is a place that settings come from: flags, variables or the file. For a key that is not set there, it returns a
// value with empty text.
type source func(key string) value

func variable(key string) string {
	return "MUSTER_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

func (s setting) fromAlias(lookupEnv func(string) (string, bool)) source {
	return func(key string) value {
		if key != s.key || s.alias == "" {
			return value{}
		}
		text, given := lookupEnv(s.alias)
		return value{text: text, origin: s.alias, given: given}
	}
}

// load sets the setting from the first source that has a value for it, and returns that source's index.
func (s setting) load(home string, sources ...source) (from int, err error) {
	for i, lookUp := range sources {
		v, indirect := lookUp(s.key), lookUp(s.key+"_file")
		if err := cmp.Or(v.refuseEmpty(), indirect.refuseEmpty()); s.isSecret && err != nil {
			return i, err
		}
		if s.isSecret && indirect.text != "" {
			if v.text != "" {
				return i, fmt.Errorf("%s and %s are both set; keep one", v.origin, indirect.origin)
			}
			if v, err = indirect.read(home); err != nil {
				return i, fmt.Errorf("%s: %w", indirect.origin, err)
			}
		}
		if v.text == "" {
			continue
		}
		if s.isPath {
			v.text = v.path(home)
		}
		if err := s.set(v.text); err != nil {
			return i, fmt.Errorf("%s: %w", v.origin, err)
		}
		return i, nil
	}
	return len(sources), nil
}

// refuseEmpty returns an error for a secret that is given but empty. An empty secret is a mistake, so it must not
// silently count as unset.
func (v value) refuseEmpty() error {
	if v.given && strings.TrimSpace(v.text) == "" {
		return fmt.Errorf("%s is empty; give it a value, or remove it. A value that starts with # needs quotes", v.origin)
	}
	return nil
}

// read returns the secret in the file that v names. Its errors omit the file's name, in case the user gave the secret
// itself instead of a file name.
func (v value) read(home string) (value, error) {
	data, err := os.ReadFile(v.path(home))
	if err != nil {
		return v, fmt.Errorf("cannot read the file that this setting names: %w", errors.Unwrap(err))
	}
	v.text = strings.TrimRight(textfile.Decode(string(data)), "\r\n")
	if v.text == "" {
		return v, errors.New("the file is empty")
	}
	return v, nil
}

func (v value) path(home string) string {
	if rest, ok := strings.CutPrefix(v.text, "~/"); ok && home != "" {
		return filepath.Join(home, rest)
	}
	if filepath.IsAbs(v.text) {
		return v.text
	}
	return filepath.Join(v.dir, v.text)
}

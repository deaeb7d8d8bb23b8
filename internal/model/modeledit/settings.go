package modeledit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

// usualSyntax is what the escaping of text takes for granted, as fmt prints it.
var usualSyntax = [][2]string{
	{"delimiter", ":"}, {"escape_character", `\`}, {"reference_sentinels", "[${ }]"}, {"export_sentinels", "[$[ ]]"},
	{"dict_key_override_prefix", "~"}, {"dict_key_constant_prefix", "="},
}

func readSettings(dir string) (map[string]yaml.Node, error) {
	settings := map[string]yaml.Node{}
	data, err := os.ReadFile(filepath.Join(dir, reclass.ConfigFile))
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = yaml.Unmarshal(data, &settings)
	}
	return settings, err
}

// checkSyntax refuses a model in which a caller's text could turn into a reference.
func checkSyntax(dir string) error {
	settings, err := readSettings(dir)
	for _, usual := range usualSyntax {
		var value any
		if setting := settings[usual[0]]; setting.Decode(&value) == nil && value != nil && fmt.Sprint(value) != usual[1] {
			return fmt.Errorf("%s changes %s; only a model with the usual syntax can be edited", reclass.ConfigFile, usual[0])
		}
	}
	return err
}

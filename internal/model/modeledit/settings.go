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

// defaultSyntax lists the reclass settings that change a model's syntax, with their default values as fmt.Sprint prints
// them. The escaping in modeltext.Literal is only correct for these values.
var defaultSyntax = []struct{ key, value string }{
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

// checkSyntax refuses a model that changes reclass's syntax. In such a model, escaping could not prevent a caller's
// text from being read as a reference.
func checkSyntax(dir string) error {
	settings, err := readSettings(dir)
	for _, want := range defaultSyntax {
		var value any
		setting := settings[want.key]
		if setting.Decode(&value) == nil && value != nil && fmt.Sprint(value) != want.value {
			return fmt.Errorf("%s changes %s; muster can only edit a model that uses reclass's default syntax",
				reclass.ConfigFile, want.key)
		}
	}
	return err
}

package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

// optionFlags are the flags that change a plan for one run.
type optionFlags struct {
	set, vars, varFiles []string
}

func (f *optionFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.set, "set", nil, "override a key of the plan, as `[STAGE.]KEY=VALUE`")
	flags.StringArrayVar(&f.vars, "var", nil, "give a variable a value, as `NAME=VALUE`")
	flags.StringArrayVar(&f.varFiles, "vars", nil, "take variables from a YAML or JSON `file`")
}

// read returns the options, with the text of each file of variables.
func (f *optionFlags) read() (options api.Options, _ error) {
	options.Set = f.set
	for _, path := range f.varFiles {
		if strings.TrimSpace(path) == "" {
			return options, errors.New("--vars is empty; give it a file, or leave it out")
		}
		text, err := textfile.Read(path, plan.MaxSize>>20)
		if err != nil {
			return options, fmt.Errorf("--vars: %w", err)
		}
		options.VarFiles = append(options.VarFiles, api.VarFile{Name: path, Text: string(text)})
	}
	for _, text := range f.vars {
		name, value, hasValue := strings.Cut(text, "=")
		switch {
		case !hasValue: // the text is not quoted, since it may be a value
			return options, errors.New("--var takes NAME=VALUE; for a file, write --vars FILE")
		case strings.TrimSpace(value) == "": // as a shell's unset variable leaves it
			return options, fmt.Errorf("--var %.80s is empty; give it a value, or leave it out", yamldoc.Key(name))
		case options.Vars == nil:
			options.Vars = map[string]json.RawMessage{}
		}
		options.Vars[name] = varValue(value)
	}
	return options, nil
}

// varValue returns the value of a --var as JSON. It is text, unless it is true, false or a number that stays the same
// when it is printed again. So the version 2.10 does not become 2.1.
func varValue(text string) json.RawMessage {
	number, err := strconv.ParseFloat(text, 64)
	isNumber := err == nil && strconv.FormatFloat(number, 'f', -1, 64) == text && json.Valid([]byte(text))
	if isNumber || text == "true" || text == "false" {
		return json.RawMessage(text)
	}
	quoted, _ := json.Marshal(text) // cannot fail
	return quoted
}

// withoutDirectories returns the files under their base names. A run's log keeps the names, and needs no user's paths.
func withoutDirectories(files []api.VarFile) (renamed []api.VarFile) {
	for _, file := range files {
		renamed = append(renamed, api.VarFile{Name: filepath.Base(file.Name), Text: file.Text})
	}
	return renamed
}

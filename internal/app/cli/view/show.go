package view

import (
	"encoding/json"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/pkg/api"
)

// Options prints, as YAML comments, the flags that a run was given and its files of variables.
func Options(w io.Writer, submitted *api.Submitted) {
	var lines []string
	for i, options := range submitted.Options {
		if i > 0 {
			lines = append(lines, "and then, from a correction:")
		}
		for _, file := range options.VarFiles {
			lines = append(lines, "--vars "+shellWord(file.Name)+", which held:")
			for line := range strings.Lines(file.Text) {
				lines = append(lines, "    "+strings.TrimRight(line, "\r\n"))
			}
		}
		for _, name := range slices.Sorted(maps.Keys(options.Vars)) {
			value := string(options.Vars[name])
			_ = json.Unmarshal(options.Vars[name], &value) // a value that is not text stays JSON
			lines = append(lines, "--var "+shellWord(name+"="+value))
		}
		for _, override := range options.Set {
			lines = append(lines, "--set "+shellWord(override))
		}
	}
	if submitted.Limit != "" {
		lines = append(lines, "--limit "+shellWord(submitted.Limit))
	}
	if submitted.Check {
		lines = append(lines, "--check")
	}
	if len(lines) > 0 {
		printLines(w, "# Run "+safe(submitted.Run)+" had these flags. They are not part of the plan below, so give them again.")
	}
	for _, line := range lines {
		printLines(w, "#   "+safe(line))
	}
}

var plainWord = regexp.MustCompile(`^[\w.,:/=%@+-]+$`)

// shellWord quotes a text, if a shell would not take it as one plain word.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// PlanText prints a plan's text. A file or a pipe gets it unchanged, and a terminal gets it without control characters.
func PlanText(w io.Writer, text string) error {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		text = strings.TrimSuffix(printable.Lines(text), "\n") + "\n"
	}
	_, err := io.WriteString(w, text)
	return err
}

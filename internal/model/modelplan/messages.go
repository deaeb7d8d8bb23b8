package modelplan

import (
	"slices"

	"github.com/muster-fleet/muster/internal/text/brief"
)

// warnings groups warnings that have the same text, so that a thousand similar machines produce one line. A line is the
// text followed by its subjects, such as host names.
type warnings struct {
	texts    []string
	subjects map[string][]string
}

const maxSubjects = 8 // how many subjects a line names

func (w *warnings) add(text, subject string) {
	if w.subjects == nil {
		w.subjects = map[string][]string{}
	}
	if w.subjects[text] == nil {
		w.texts = append(w.texts, text)
	}
	if !slices.Contains(w.subjects[text], subject) {
		w.subjects[text] = append(w.subjects[text], subject)
	}
}

func (w *warnings) lines() (lines []string) {
	for _, text := range w.texts {
		lines = append(lines, text+": "+brief.Join(w.subjects[text], maxSubjects))
	}
	return lines
}

// errorList collects errors without duplicates, so that one pass over a model can report several.
type errorList struct{ all []error }

const maxErrors = 5 // how many errors err shows

func (l *errorList) add(err error) {
	if !slices.ContainsFunc(l.all, func(other error) bool { return other.Error() == err.Error() }) {
		l.all = append(l.all, err)
	}
}

// err joins the errors. It returns nil if there are none.
func (l *errorList) err() error { return brief.Errors(l.all, maxErrors) }

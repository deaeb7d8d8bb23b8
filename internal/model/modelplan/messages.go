package modelplan

import (
	"slices"

	"github.com/muster-fleet/muster/internal/text/brief"
)

// warnings groups warnings that have the same text and cause, so that a thousand similar machines produce one line. A
// line is the text and the cause, followed by the subjects, such as host names.
type warnings struct {
	kinds    []warning
	subjects map[warning][]string
}

type warning struct{ text, cause string }

const (
	maxSubjects          = 8   // how many subjects a line names
	maxSubjectsWithCause = 100 // the same for a line with a cause, whose subjects the user must mend
)

func (w *warnings) add(text, subject string) { w.addWithCause(text, subject, "") }

func (w *warnings) addWithCause(text, subject, cause string) {
	kind := warning{text, cause}
	if w.subjects == nil {
		w.subjects = map[warning][]string{}
	}
	if w.subjects[kind] == nil {
		w.kinds = append(w.kinds, kind)
	}
	if !slices.Contains(w.subjects[kind], subject) {
		w.subjects[kind] = append(w.subjects[kind], subject)
	}
}

// lines returns the warnings. Those with a cause come last: there can be very many, and a long list may be cut short.
func (w *warnings) lines() []string {
	var plain, withCause []string
	for _, kind := range w.kinds {
		if kind.cause == "" {
			plain = append(plain, kind.text+": "+brief.Join(w.subjects[kind], maxSubjects))
		} else {
			withCause = append(withCause, kind.text+" ("+kind.cause+"): "+brief.Join(w.subjects[kind], maxSubjectsWithCause))
		}
	}
	return append(plain, withCause...)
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

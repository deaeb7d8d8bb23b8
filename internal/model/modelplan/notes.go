package modelplan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// warnings gathers the subjects of each warning, so that a thousand like machines make one line.
type warnings struct {
	texts    []string
	subjects map[string][]string
}

const namedSubjects = 8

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
		subjects := w.subjects[text]
		line := text + ": " + strings.Join(subjects[:min(len(subjects), namedSubjects)], ", ")
		if more := len(subjects) - namedSubjects; more > 0 {
			line += fmt.Sprintf(" and %d more", more)
		}
		lines = append(lines, line)
	}
	return lines
}

// faults gathers errors, so that one pass reports several.
type faults struct{ all []error }

const listedFaults = 5

func (f *faults) add(err error) {
	if !slices.ContainsFunc(f.all, func(other error) bool { return other.Error() == err.Error() }) {
		f.all = append(f.all, err)
	}
}

func (f *faults) any() bool { return len(f.all) > 0 }

func (f *faults) err() error {
	if more := len(f.all) - listedFaults; more > 0 {
		return errors.Join(append(f.all[:listedFaults:listedFaults], fmt.Errorf("and %d more", more))...)
	}
	return errors.Join(f.all...)
}

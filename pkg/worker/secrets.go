package worker

import (
	"maps"
	"slices"
	"strconv"
	"sync"
)

const (
	// minSecret is the length below which a value is not scrubbed: masking every "1" would hide nothing.
	minSecret = 4
	// minRemembered is the same for scrubbing beyond the try that looked a value up. It spares all later runs the loss
	// of such words as true and root.
	minRemembered = 6
	// maxRemembered bounds in bytes what one remembered holds.
	maxRemembered = 32 << 20
)

// texts returns each text and number in a decoded JSON value.
func texts(value any) (all []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case float64:
		return []string{strconv.FormatFloat(value, 'f', -1, 64)}
	case map[string]any:
		return texts(slices.Collect(maps.Values(value)))
	case []any:
		for _, v := range value {
			all = append(all, texts(v)...)
		}
	}
	return all
}

// secrets is a set of texts to be masked, in each form in which a backend may quote them. A search does not get slower
// as they grow in number.
type secrets struct {
	added map[string]bool // the texts whose forms are known
	forms map[string]bool
	// lengths gives those of the forms that begin with some minSecret bytes.
	lengths map[string]map[int]bool
	size    int
}

// add takes in a text and those of its parts that have at least so many bytes.
func (s *secrets) add(text string, least int) {
	if len(text) < least || s.added[text] {
		return
	}
	if s.added == nil {
		s.added, s.forms, s.lengths = map[string]bool{}, map[string]bool{}, map[string]map[int]bool{}
	}
	s.added[text] = true
	var forms []string
	for _, part := range parts(text) {
		if len(part) >= least {
			forms = append(append(forms, escaped(part)...), inBase64(part)...)
		}
	}
	for _, form := range forms {
		if len(form) < least || s.forms[form] {
			continue
		}
		head := form[:minSecret]
		if s.lengths[head] == nil {
			s.lengths[head] = map[int]bool{}
		}
		s.forms[form], s.lengths[head][len(form)] = true, true
		s.size += len(form) + 64 // and its place in the maps
	}
}

// mark sets hidden for each byte of text that is part of a secret.
func (s *secrets) mark(text string, hidden []bool) {
	for at := 0; s.size > 0 && at+minSecret <= len(text); at++ {
		for length := range s.lengths[text[at:at+minSecret]] {
			if end := at + length; end <= len(text) && s.forms[text[at:end]] {
				for i := at; i < end; i++ {
					hidden[i] = true
				}
			}
		}
	}
}

// kept is secrets that are never forgotten, such as a try's own.
type kept struct {
	mu  sync.RWMutex
	all secrets
}

func (k *kept) add(value any) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, text := range texts(value) {
		k.all.add(text, minSecret)
	}
}

func (k *kept) mark(text string, hidden []bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	k.all.mark(text, hidden)
}

// remembered is secrets that outlast their try. A backend that has been given one may quote it later: to another stage,
// or in a change of status. When they grow too many, those that have not been used for longest go.
type remembered struct {
	mu            sync.RWMutex
	recent, older secrets
}

func (r *remembered) add(value any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, text := range texts(value) {
		if r.recent.size > maxRemembered/2 && !r.recent.added[text] {
			r.recent, r.older = secrets{}, r.recent
		}
		r.recent.add(text, minRemembered)
	}
}

func (r *remembered) mark(text string, hidden []bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	r.recent.mark(text, hidden)
	r.older.mark(text, hidden)
}

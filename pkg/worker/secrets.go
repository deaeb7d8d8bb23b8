package worker

import (
	"maps"
	"slices"
	"strconv"
	"sync"
)

const (
	// minSecret is the length of the shortest value that is masked. Masking every "1" would hide nothing.
	minSecret = 4
	// minRecentSecret is the length of the shortest value that is still masked after its try has ended. A lower limit would
	// mask words such as "true" and "root" in all later runs.
	minRecentSecret = 6
	// maxRecentBytes limits the memory that one recentSecrets takes.
	maxRecentBytes = 32 << 20
)

// scalars returns each string and number in a decoded JSON value, as text.
func scalars(value any) (all []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case float64:
		return []string{strconv.FormatFloat(value, 'f', -1, 64)}
	case map[string]any:
		return scalars(slices.Collect(maps.Values(value)))
	case []any:
		for _, v := range value {
			all = append(all, scalars(v)...)
		}
	}
	return all
}

// secretSet holds texts to mask, each in all the forms in which a backend may quote it. The forms are indexed by their
// first bytes, so a search does not get slower as the set grows.
type secretSet struct {
	added map[string]bool // the texts that have been added
	forms map[string]bool
	// lengths maps the first minSecret bytes of a form to the lengths of all forms that begin with those bytes.
	lengths map[string]map[int]bool
	// firstTwo says which pairs of bytes begin a form. In a long text, it saves a look into lengths at most positions.
	firstTwo *[256][256 / 64]uint64
	size     int // an estimate of the memory used
}

// add adds a text and its fragments, in all their forms. It skips anything shorter than minLength bytes.
func (s *secretSet) add(text string, minLength int) {
	if len(text) < minLength || s.added[text] {
		return
	}
	if s.added == nil {
		s.added, s.forms, s.lengths = map[string]bool{}, map[string]bool{}, map[string]map[int]bool{}
		s.firstTwo = new([256][256 / 64]uint64)
	}
	s.added[text] = true
	var forms []string
	for _, part := range fragments(text) {
		if len(part) >= minLength {
			forms = append(forms, escapedForms(part)...)
			forms = append(forms, base64Forms(part)...)
		}
	}
	for _, form := range forms {
		if len(form) < minLength || s.forms[form] {
			continue
		}
		head := form[:minSecret]
		if s.lengths[head] == nil {
			s.lengths[head] = map[int]bool{}
		}
		s.forms[form], s.lengths[head][len(form)] = true, true
		s.firstTwo[head[0]][head[1]/64] |= 1 << (head[1] % 64)
		s.size += len(form) + 64 // 64 for the entries in the maps
	}
}

// mark sets hidden[i] to true for each byte text[i] that is part of a secret.
func (s *secretSet) mark(text string, hidden []bool) {
	for at := 0; s.size > 0 && at+minSecret <= len(text); at++ {
		if second := text[at+1]; s.firstTwo[text[at]][second/64]&(1<<(second%64)) == 0 {
			continue
		}
		for length := range s.lengths[text[at:at+minSecret]] {
			if end := at + length; end <= len(text) && s.forms[text[at:end]] {
				for i := at; i < end; i++ {
					hidden[i] = true
				}
			}
		}
	}
}

// permanentSecrets is a secretSet that is safe for concurrent use and never evicts a secret.
type permanentSecrets struct {
	mu  sync.RWMutex
	all secretSet
}

func (p *permanentSecrets) add(value any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, text := range scalars(value) {
		p.all.add(text, minSecret)
	}
}

func (p *permanentSecrets) mark(text string, hidden []bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	p.all.mark(text, hidden)
}

// recentSecrets holds secrets that are still masked after their try has ended. A backend may quote a secret later, in
// another stage or in a status event.
//
// The set has two generations. When the field recent is full, its content moves to older, and the previous content of
// older is dropped. That evicts the least recently used secrets.
type recentSecrets struct {
	mu            sync.RWMutex
	recent, older secretSet
}

func (r *recentSecrets) add(value any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, text := range scalars(value) {
		if r.recent.size > maxRecentBytes/2 && !r.recent.added[text] {
			r.recent, r.older = secretSet{}, r.recent
		}
		r.recent.add(text, minRecentSecret)
	}
}

func (r *recentSecrets) mark(text string, hidden []bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	r.recent.mark(text, hidden)
	r.older.mark(text, hidden)
}

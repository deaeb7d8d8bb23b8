package worker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// What one outcome may hold, which keeps the room that a run needs in the log predictable.
const (
	maxMessage = 2 << 10
	maxChanges = 8 << 10
)

const (
	mask = "***"
	// minSecret is the length below which a value is not scrubbed: masking every "1" would hide nothing.
	minSecret = 4
)

// secrets are the values that a try looked up, in each form in which a backend may quote them.
type secrets map[string]bool

func (s secrets) add(value any) {
	switch value := value.(type) {
	case string:
		s.addForms(value)
		for line := range strings.Lines(value) { // a parser quotes only the line at fault
			s.addForms(strings.TrimSpace(line))
		}
	case float64:
		s.add(strconv.FormatFloat(value, 'f', -1, 64))
	case map[string]any:
		for _, v := range value {
			s.add(v)
		}
	case []any:
		for _, v := range value {
			s.add(v)
		}
	}
}

func (s secrets) addForms(secret string) {
	if len(secret) < minSecret {
		return
	}
	inGo := strconv.Quote(secret)
	inJSON, _ := json.Marshal(secret) // a string always marshals
	for _, form := range []string{secret, inGo[1 : len(inGo)-1], string(inJSON[1 : len(inJSON)-1]), url.QueryEscape(secret)} {
		s[form] = true
	}
}

// scrub masks the longest secrets first, so that one which holds another leaves no remnant.
func (s secrets) scrub(text string) string {
	var found []string
	for secret := range s {
		if strings.Contains(text, secret) {
			found = append(found, secret)
		}
	}
	slices.SortFunc(found, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, secret := range found {
		text = strings.ReplaceAll(text, secret, mask)
	}
	return text
}

// scrubChanges returns the changes as plain JSON values with no secret in them, or a note that they were too many.
func (s secrets) scrubChanges(changes map[string]any) map[string]any {
	if len(changes) == 0 {
		return nil
	}
	var plain map[string]any
	data, err := json.Marshal(changes)
	if err != nil || len(data) > maxChanges || json.Unmarshal(data, &plain) != nil {
		return map[string]any{"omitted": fmt.Sprintf("%d changes, too large to report", len(changes))}
	}
	return s.scrubValue(plain).(map[string]any)
}

func (s secrets) scrubValue(value any) any {
	switch value := value.(type) {
	case string:
		return s.scrub(value)
	case float64:
		if s[strconv.FormatFloat(value, 'f', -1, 64)] {
			return mask
		}
	case map[string]any:
		clean := make(map[string]any, len(value))
		for key, v := range value {
			clean[s.scrub(key)] = s.scrubValue(v)
		}
		return clean
	case []any:
		for i, v := range value {
			value[i] = s.scrubValue(v)
		}
	}
	return value
}

// clip shortens a message from the middle, since a log's end tells as much as its start.
func clip(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage/2]+" … "+message[len(message)-maxMessage/2:], "")
}

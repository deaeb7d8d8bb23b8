package worker

import (
	"cmp"
	"encoding/json"
	"fmt"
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

// secrets are the values that a try looked up, longest first.
type secrets []string

func (s *secrets) add(value any) {
	switch value := value.(type) {
	case string:
		if len(value) >= minSecret {
			*s = append(*s, value)
			slices.SortFunc(*s, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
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

func (s secrets) scrub(text string) string {
	for _, secret := range s {
		quoted := strconv.Quote(secret) // as %q prints it
		text = strings.ReplaceAll(strings.ReplaceAll(text, secret, mask), quoted[1:len(quoted)-1], mask)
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

package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/pkg/api"
)

// Limits in bytes on the parts of an outcome. They make the space that a run needs in the log predictable.
const (
	maxMessage    = 2 << 10
	maxChanges    = 8 << 10
	maxIdentifier = 512
)

const mask = api.Mask

// scrubber masks secrets: those that the whole worker knows, and optionally those of one try. Messages, changes, outputs,
// output text and log entries all pass through a scrubber.
type scrubber struct {
	w   *Worker
	try *permanentSecrets // nil outside a try
}

// text replaces the secrets in a text by the mask. It finds all the secrets before it replaces any. Otherwise, where two
// secrets overlap, replacing one would leave a part of the other visible.
func (s scrubber) text(text string) string {
	hidden := s.find(text)
	if !slices.Contains(hidden, true) {
		return text
	}
	var clean strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			clean.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			clean.WriteString(mask)
		}
	}
	return clean.String()
}

// find returns, for each byte of a text, whether that byte is part of a secret.
func (s scrubber) find(text string) (hidden []bool) {
	hidden = make([]bool, len(text))
	s.w.credentials.mark(text, hidden)
	s.w.recentSecrets.mark(text, hidden)
	s.w.recentFiles.mark(text, hidden)
	if s.try != nil {
		s.try.mark(text, hidden)
	}
	return hidden
}

// message masks a text and then shortens it. In the other order, a secret that was cut in half would not be recognised.
func (s scrubber) message(text string) string { return shorten(s.text(text), maxMessage) }

// shorten cuts a text to about limit bytes. It removes the middle, because the end of a log is as useful as its start.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit/2]+" … "+text[len(text)-limit/2:], "")
}

// dropIfTooLong returns a name, an address or a code unchanged, or "" if it is too long to be valid.
func dropIfTooLong(text string) string {
	if len(text) > maxIdentifier {
		return ""
	}
	return text
}

// changes returns the changes as plain JSON values, with secrets masked. If they are too large or cannot be encoded, it
// returns only a placeholder that says how many changes there were.
func (s scrubber) changes(changes map[string]any) map[string]any {
	if len(changes) == 0 {
		return nil
	}
	var plain map[string]any
	data, err := json.Marshal(changes)
	if err != nil || len(data) > maxChanges || json.Unmarshal(data, &plain) != nil {
		return map[string]any{"omitted": fmt.Sprintf("%d changes, too large to report", len(changes))}
	}
	return s.value(plain).(map[string]any)
}

// outputs returns the outputs as plain JSON values, with secrets masked. It returns an error if they are too large or
// cannot be encoded.
func (s scrubber) outputs(outputs map[string]any) (map[string]any, error) {
	if len(outputs) == 0 {
		return nil, nil
	}
	var plain map[string]any
	data, err := json.Marshal(outputs)
	if err == nil {
		err = json.Unmarshal(data, &plain)
	}
	if err != nil {
		return nil, fmt.Errorf("the action's outputs cannot be encoded as JSON: %w", err)
	}
	if hasInexactNumber(plain) {
		return nil, errors.New("an output is a number of 2^53 or more, which JSON readers would round; output it as a string")
	}
	plain = s.value(plain).(map[string]any)
	data, _ = json.Marshal(plain) // plain JSON values always marshal
	if len(data) > api.MaxOutputs {
		return nil, fmt.Errorf("the action's outputs take %d bytes, and the limit is %d", len(data), api.MaxOutputs)
	}
	return plain, nil
}

// value masks the secrets in a decoded JSON value, including its keys. It modifies lists in place.
func (s scrubber) value(value any) any {
	switch value := value.(type) {
	case string:
		return s.text(value)
	case float64:
		if s.text(strconv.FormatFloat(value, 'f', -1, 64)) == mask {
			return mask
		}
	case map[string]any:
		clean := make(map[string]any, len(value))
		for key, v := range value {
			clean[s.text(key)] = s.value(v)
		}
		return clean
	case []any:
		for i, v := range value {
			value[i] = s.value(v)
		}
	}
	return value
}

// logger returns a logger that masks secrets and then writes to Config.Log.
func (s scrubber) logger() zerolog.Logger {
	return zerolog.New(scrubbedLog{s}).Level(s.w.cfg.Log.GetLevel())
}

// scrubbedLog decodes each log entry, masks it, and logs it again. A zerolog hook would be simpler, but hooks cannot
// change an entry's message or fields.
type scrubbedLog struct{ scrubber }

func (l scrubbedLog) Write(line []byte) (int, error) { return l.WriteLevel(zerolog.NoLevel, line) }

func (l scrubbedLog) WriteLevel(level zerolog.Level, line []byte) (int, error) {
	event := l.w.cfg.Log.WithLevel(level)
	if !event.Enabled() {
		return len(line), nil
	}
	var fields map[string]any
	if err := json.Unmarshal(line, &fields); err != nil {
		return 0, err
	}
	message, _ := fields[zerolog.MessageFieldName].(string)
	delete(fields, zerolog.MessageFieldName)
	delete(fields, zerolog.LevelFieldName)
	event.Fields(l.value(fields)).Msg(l.text(message))
	return len(line), nil
}

func hasInexactNumber(value any) bool {
	switch value := value.(type) {
	case float64:
		return math.Abs(value) >= 1<<53
	case map[string]any:
		return hasInexactNumber(slices.Collect(maps.Values(value)))
	case []any:
		return slices.ContainsFunc(value, hasInexactNumber)
	}
	return false
}

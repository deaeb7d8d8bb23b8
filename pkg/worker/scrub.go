package worker

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/pkg/api"
)

// What one outcome may hold, which keeps the room that a run needs in the log predictable.
const (
	maxMessage = 2 << 10
	maxChanges = 8 << 10
	maxWord    = 512
)

const mask = "***"

// scrubber masks the secrets of a worker, and of one of its tries. All text that leaves a worker goes through one.
type scrubber struct {
	w   *Worker
	try *kept // or nil
}

// text masks every byte that is part of a secret, so two that overlap leave no remnant.
func (s scrubber) text(text string) string {
	hidden := make([]bool, len(text))
	s.w.credentials.mark(text, hidden)
	s.w.lookedUp.mark(text, hidden)
	s.w.files.mark(text, hidden)
	if s.try != nil {
		s.try.mark(text, hidden)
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

// message scrubs, and only then shortens, since half a secret would not be recognised.
func (s scrubber) message(text string) string { return shorten(s.text(text), maxMessage) }

// shorten takes out the middle of a long text: a log's end tells as much as its start.
func shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most/2]+" … "+text[len(text)-most/2:], "")
}

// word returns a name, an address or a code, or "" if it is too long to be one.
func word(text string) string {
	if len(text) > maxWord {
		return ""
	}
	return text
}

// changes returns plain JSON values with no secret in them, or a note that they were too many.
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

// outputs returns plain JSON values with no secret in them.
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
	plain = s.value(plain).(map[string]any)
	data, _ = json.Marshal(plain) // plain JSON values always marshal
	if len(data) > api.MaxOutputs {
		return nil, fmt.Errorf("the action's outputs take %d bytes, and the limit is %d", len(data), api.MaxOutputs)
	}
	return plain, nil
}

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

// logger returns the worker's log, behind the scrubber.
func (s scrubber) logger() zerolog.Logger {
	return zerolog.New(scrubbedLog{s}).Level(s.w.cfg.Log.GetLevel())
}

// scrubbedLog takes each line apart and logs it anew, since zerolog's hooks can change neither message nor fields.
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

package salt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// trimmedMarker is what Salt puts in place of the largest values of an event that exceeds max_event_size. A result travels
// as an event within the minion, so the master's job cache has only the marker too. salt-api's answer from that cache is
// another event, which the master trims by its own max_event_size.
const trimmedMarker = "VALUE_TRIMMED"

// trimmedNote replaces trimmedMarker in the output.
const trimmedNote = "(Salt dropped this text, because the job's result was larger than max_event_size, which is 1 MiB " +
	"by default. Raise that setting on both the minion and the master, or have the state print less.)"

// IsTrimmed reports whether Salt has dropped a part of the result because of its size.
func (r Return) IsTrimmed() bool { return bytes.Contains(r.Value, []byte(`"`+trimmedMarker+`"`)) }

// stateOutput is all that a minion reports about one state.
type stateOutput struct {
	Result, Name, Comment, Changes, Warnings any

	ID    any     `json:"__id__"`
	SLS   any     `json:"__sls__"`
	Order float64 `json:"__run_num__"`

	key string
}

// Output returns a result in full, for a person to read. Unlike States and Text, it includes command lines, the output of
// commands, and diffs. So it may contain secrets.
//
// For the result of state.sls, Output lists the states that changed something and then the states that failed. It is empty
// if every state succeeded without a change.
func (r Return) Output() string {
	var out strings.Builder
	var byKey map[string]stateOutput
	isState := func(key string) bool { return strings.Contains(key, keySeparator) }
	err := decodeExact(r.Value, &byKey)
	if err != nil || !slices.ContainsFunc(slices.Collect(maps.Keys(byKey)), isState) {
		var value any
		_ = decodeExact(r.Value, &value) // only an empty result fails, and has no output
		writeValue(&out, "", value)
		return out.String()
	}
	var changed, failed []stateOutput
	for key, s := range byKey {
		s.key = key
		switch s.outcome() {
		case "":
		case "failed":
			failed = append(failed, s)
		default:
			changed = append(changed, s)
		}
	}
	// The failures come last, because only the end of a long text is kept.
	for _, states := range [][]stateOutput{changed, failed} {
		slices.SortFunc(states, func(a, b stateOutput) int {
			return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.key, b.key))
		})
		for _, s := range states {
			s.write(&out)
		}
	}
	return strings.TrimPrefix(out.String(), "\n")
}

// outcome returns "failed", "would change" or "changed". It returns "" for a state that succeeded without a change.
func (s stateOutput) outcome() string {
	changes, _ := json.Marshal(s.Changes) // decoded JSON always marshals
	switch {
	case s.Result == nil:
		return "would change"
	case s.Result != true:
		return "failed"
	case !isEmpty(changes):
		return "changed"
	}
	return ""
}

func (s stateOutput) write(out *strings.Builder) {
	title := s.key
	if parts := strings.Split(s.key, keySeparator); len(parts) >= 4 {
		if s.ID == nil { // Salt may omit __id__ if a requisite of the state failed
			s.ID = parts[1]
		}
		title = fmt.Sprintf("%v (%s.%s)", s.ID, parts[0], parts[len(parts)-1])
	}
	fmt.Fprintf(out, "\n[%s] %s\n", s.outcome(), title)
	writeValue(out, "sls", s.SLS)
	if fmt.Sprint(s.Name) != fmt.Sprint(s.ID) {
		writeValue(out, "name", s.Name)
	}
	writeValue(out, "comment", s.Comment)
	writeValue(out, "warning", s.Warnings)
	changes, isMap := s.Changes.(map[string]any)
	if !isMap {
		writeValue(out, "changes", s.Changes)
		return
	}
	if code, isCommand := changes["retcode"]; isCommand {
		writeValue(out, "exit code", code)
		writeValue(out, "stdout", changes["stdout"])
		writeValue(out, "stderr", changes["stderr"])
		for _, written := range []string{"retcode", "stdout", "stderr", "pid"} {
			delete(changes, written)
		}
	}
	writeValue(out, "", changes)
}

// writeValue writes each non-empty scalar in a decoded JSON value, labelled with its path, as in "ntp.new: 4.2".
//
// Strings are neither quoted nor indented. The worker masks a secret by searching for it, so the secret must stay as it is.
func writeValue(out *strings.Builder, label string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			writeValue(out, strings.TrimPrefix(label+"."+key, "."), value[key])
		}
	case []any:
		for _, item := range value {
			writeValue(out, label, item)
		}
	default:
		text := strings.TrimSuffix(fmt.Sprint(value), "\n")
		if text == trimmedMarker {
			text = trimmedNote
		}
		switch {
		case text == "":
		case label == "":
			fmt.Fprintf(out, "%s\n", text)
		case strings.Contains(text, "\n"):
			fmt.Fprintf(out, "%s:\n%s\n", label, text)
		default:
			fmt.Fprintf(out, "%s: %s\n", label, text)
		}
	}
}

// decodeExact decodes JSON, and keeps each number exactly as it was written.
func decodeExact(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into)
}

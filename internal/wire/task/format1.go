package task

import (
	"encoding/json"
	"errors"
	"strings"
	"time"
)

// A try that is open during an upgrade keeps the message that the old coordinator wrote, so workers still read format 1.
//
// Format 1 has no bundles: each message is stored by itself, and its subject ends in the run, the stage and the target.
//
// Format 1 has no field "inputs". Instead it has "fingerprint": the fingerprint of the Salt minion key that the action
// vm.present gave the target. Without that fingerprint, the action salt.registered could accept or delete the wrong key.

// decodeFormat1 reads a message of format 1. The fingerprint becomes the input "fingerprint".
func decodeFormat1(subject string, data []byte) (Message, error) {
	var old struct {
		Message
		Fingerprint string `json:"fingerprint"`
	}
	if err := json.Unmarshal(data, &old); err != nil {
		return Message{}, err
	}
	tokens := strings.SplitN(subject, ".", 7)
	if len(tokens) < 7 {
		return Message{}, errors.New("the subject names no stage and target")
	}
	old.Format1, old.Run, old.Stage, old.Target = true, tokens[4], tokens[5], tokens[6]
	if old.Fingerprint != "" {
		old.Inputs = map[string]any{"fingerprint": old.Fingerprint}
	}
	if !old.Closed {
		old.Notes = Format1Try{Number: old.Try, Opened: old.Opened}.Notes()
	}
	return old.Message, nil
}

// Format1Note is the key of the note that describes a Format1Try.
const Format1Note = "format1"

// Format1Try is the last try that was opened in format 1, for one stage and target. The workers of that format stored no
// notes. So after such a try, the lack of a note does not show that a step was not taken.
type Format1Try struct {
	Number int       `json:"number"`
	Opened time.Time `json:"opened"`
}

// Notes returns the notes that tell a worker of the try.
func (f Format1Try) Notes() Notes {
	text, _ := json.Marshal(f) // the time was itself read from JSON
	return Notes{Format1Note: string(text)}
}

// ParseFormat1Note reads the value of Format1Note. It returns the zero value if there is no such note.
func ParseFormat1Note(text string) (f Format1Try) {
	_ = json.Unmarshal([]byte(text), &f)
	return f
}

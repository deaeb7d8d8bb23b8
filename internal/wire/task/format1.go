package task

import "encoding/json"

// A try that is open during an upgrade keeps the message that the old coordinator wrote, so workers still read format 1.
//
// Format 1 has no field "inputs". Instead it has "fingerprint": the fingerprint of the Salt minion key that the action
// vm.present gave the target. Without that fingerprint, the action salt.registered could accept or delete the wrong key.

// decodeFormat1 reads a message of format 1. The fingerprint becomes the input "fingerprint".
func decodeFormat1(data []byte) (Message, error) {
	var old struct {
		Message
		Fingerprint string `json:"fingerprint"`
	}
	err := json.Unmarshal(data, &old)
	if old.Fingerprint != "" {
		old.Inputs = map[string]any{"fingerprint": old.Fingerprint}
	}
	return old.Message, err
}

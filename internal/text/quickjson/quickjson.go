// Package quickjson decodes the messages of which a run has several for each target. It gives the same values as
// encoding/json, in less than half the time.
//
// It uses Go's mirror of encoding/json/v2. That mirror does not know the type json.Number, and its errors are not written
// for users. So use encoding/json for plans and requests.
package quickjson

import (
	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// To report errors as encoding/json does, the library would have to read the input twice.
var options = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// Unmarshal is like json.Unmarshal. After an error, it may have set a part of the value.
func Unmarshal(data []byte, value any) error { return json.Unmarshal(data, value, options) }

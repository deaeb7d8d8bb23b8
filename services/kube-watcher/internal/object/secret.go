package object

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

func (t *try) isSecret() bool { return t.apiVersion == "v1" && t.kind == "Secret" }

// withoutStringData moves a Secret's stringData into data, as the API server would. If the server did the move, it
// would record no owner for those keys, so a key that a later manifest drops would stay. A manifest with values that
// are not strings is returned unchanged, for the server to reject.
func withoutStringData(manifest []byte) []byte {
	var (
		secret map[string]json.RawMessage
		values struct{ Data, StringData map[string]string }
	)
	if json.Unmarshal(manifest, &secret) != nil || json.Unmarshal(manifest, &values) != nil || secret["stringData"] == nil {
		return manifest
	}
	data := map[string]string{}
	maps.Copy(data, values.Data)
	for key, value := range values.StringData {
		data[key] = base64.StdEncoding.EncodeToString([]byte(value))
	}
	delete(secret, "stringData")
	// Neither call can fail: the values are strings, or JSON that was just parsed.
	secret["data"], _ = json.Marshal(data)
	manifest, _ = json.Marshal(secret)
	return manifest
}

// conceal registers a Secret's values, both plain and in base64, to be scrubbed from everything that the try reports.
// Scrubbing skips short values, so it is not enough by itself. The main defence is redact, which withholds most of the
// server's message.
func conceal(task *worker.Task, manifest []byte) {
	var secret struct{ Data, StringData map[string]any }
	_ = json.Unmarshal(manifest, &secret) // the server rejects a malformed Secret, and redact hides its answer
	task.Conceal(secret.Data)
	task.Conceal(secret.StringData)
	for _, value := range secret.Data {
		encoded, _ := value.(string)
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		task.Conceal(string(decoded))
	}
}

// safePhrases matches the parts of the API server's error messages that name a cause and cannot contain a Secret's
// value.
var safePhrases = regexp.MustCompile(strings.Join([]string{
	`\.[\w.-]+: (expected \w+|field not declared in schema)`, `illegal base64 data`, `field is immutable`,
	`User "[^"]*" cannot \w+ resource "secrets"`, `exceeded quota: [\w.-]+`, `conflicts? with "[^"]*"`,
	`^namespaces "[^"]*" not found`, `namespace [\w-]+ because it is being terminated`,
	`^admission webhook "[^"]*" denied`, `failed calling webhook "[^"]*"`, `ValidatingAdmissionPolicy '[^']*'`,
}, "|"))

// redact reduces the API server's error about a Secret to its status code, its cause and the names of the invalid
// fields. An admission policy can put anything in a message, including a value that is too short or too altered for
// scrubbing to find. Errors about other kinds pass through.
func (t *try) redact(err error) error {
	status := cluster.Status(err)
	if !t.isSecret() || status.Code == 0 {
		return err
	}
	parts := []string{fmt.Sprintf("the Secret was refused (%d)", status.Code)}
	parts = append(parts, safePhrases.FindAllString(status.Message, 3)...)
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if cause.Field != "" {
				parts = append(parts, cause.Field+": "+string(cause.Type))
			}
		}
	}
	parts = append(parts, "the rest of the server's message is withheld, because it may quote the Secret")
	return errors.New(strings.Join(parts, "; "))
}

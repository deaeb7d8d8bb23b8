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

// withoutStringData moves a Secret's stringData into data, as the API server would. The server alone would record no
// owner for those keys, so one that a later manifest leaves out would stay. What is not text is left for it to refuse.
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
	secret["data"], _ = json.Marshal(data) // text always marshals,
	manifest, _ = json.Marshal(secret)     // and so does what was JSON
	return manifest
}

// conceal has a Secret's values scrubbed from what a try reports, both as they are and in base64. It only backs discreet
// up, since scrubbing passes over short values.
func conceal(task *worker.Task, manifest []byte) {
	var secret struct{ Data, StringData map[string]any }
	_ = json.Unmarshal(manifest, &secret) // what is no map is rejected, and discreet quotes none of that
	task.Conceal(secret.Data)
	task.Conceal(secret.StringData)
	for _, value := range secret.Data {
		encoded, _ := value.(string)
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		task.Conceal(string(decoded))
	}
}

// harmless matches the parts of the API server's refusals that name a cause and cannot hold a value.
var harmless = regexp.MustCompile(strings.Join([]string{
	`\.[\w.-]+: (expected \w+|field not declared in schema)`, `illegal base64 data`, `field is immutable`,
	`User "[^"]*" cannot \w+ resource "secrets"`, `exceeded quota: [\w.-]+`, `conflicts? with "[^"]*"`,
	`^namespaces "[^"]*" not found`, `namespace [\w-]+ because it is being terminated`,
	`^admission webhook "[^"]*" denied`, `failed calling webhook "[^"]*"`, `ValidatingAdmissionPolicy '[^']*'`,
}, "|"))

// discreet keeps of an answer about a Secret only the cause, and which fields are at fault. Any answer can be worded by
// an admission policy, and may quote a value in a form, or of a length, that scrubbing would miss.
func (t *try) discreet(err error) error {
	status := cluster.Status(err)
	if !t.isSecret() || status.Code == 0 {
		return err
	}
	parts := []string{fmt.Sprintf("the Secret was refused (%d)", status.Code)}
	parts = append(parts, harmless.FindAllString(status.Message, 3)...)
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if cause.Field != "" {
				parts = append(parts, cause.Field+": "+string(cause.Type))
			}
		}
	}
	return errors.New(strings.Join(append(parts, "the server's other words are withheld, since they may quote it"), "; "))
}

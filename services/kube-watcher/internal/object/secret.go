package object

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

func (t *try) isSecret() bool { return t.apiVersion == "v1" && t.kind == "Secret" }

// conceal has a Secret's values scrubbed from what a try reports, both as they are and in base64.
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
	for _, value := range secret.StringData {
		plain, _ := value.(string)
		task.Conceal(base64.StdEncoding.EncodeToString([]byte(plain)))
	}
}

// schemaFault matches the part of a schema error that comes before the value.
var schemaFault = regexp.MustCompile(`\.[\w.-]+: (expected \w+|field not declared in schema)|illegal base64 data`)

// discreet keeps of an error about a Secret only which fields are at fault. The API server's words may quote a value in
// a form, or of a length, that scrubbing would miss.
func (t *try) discreet(err error) error {
	if !t.isSecret() {
		return err
	}
	status := cluster.Status(err)
	faults := schemaFault.FindAllString(status.Message, 3)
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if cause.Field != "" {
				faults = append(faults, cause.Field+": "+string(cause.Type))
			}
		}
	}
	return errors.New(strings.Join(slices.Concat(
		[]string{"the Secret was refused"}, faults, []string{"the server's own words are withheld, since they may quote it"},
	), "; "))
}

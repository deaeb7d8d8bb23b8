package remote

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

var outputLine = regexp.MustCompile(`^(\w[\w-]*)=(.*)$`)

// ParseOutputs reads $MUSTER_OUTPUT, whose lines have the form KEY=VALUE. A value is text, except for true and false. A
// later line wins.
func ParseOutputs(file string) (outputs map[string]any, changed bool, err error) {
	outputs = map[string]any{"changed": true}
	for i, line := range strings.Split(textfile.Decode(file), "\n") {
		parts := outputLine.FindStringSubmatch(strings.TrimSpace(line))
		switch {
		case strings.TrimSpace(line) == "":
		case parts == nil:
			return outputs, true, fmt.Errorf("line %d of $MUSTER_OUTPUT is not KEY=VALUE", i+1)
		case parts[1] == spec.HostKey: // later stages would trust that key
			return outputs, true, fmt.Errorf("%s in $MUSTER_OUTPUT is a name that muster uses itself", spec.HostKey)
		case strings.EqualFold(parts[2], "true"), strings.EqualFold(parts[2], "false"):
			outputs[parts[1]] = strings.EqualFold(parts[2], "true")
		default:
			outputs[parts[1]] = parts[2]
		}
	}
	changed, isFlag := outputs["changed"].(bool)
	if !isFlag {
		return outputs, true, errors.New("changed in $MUSTER_OUTPUT is neither true nor false")
	}
	delete(outputs, "changed")
	return outputs, changed, nil
}

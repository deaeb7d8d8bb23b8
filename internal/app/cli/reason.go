package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-fleet/muster/pkg/api"
)

// addReasonFlag gives a command the flag --reason, which refuses a text that the coordinator would refuse.
func addReasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().Var((*reasonValue)(reason), "reason", "say why, in a `text` of up to 1,000 bytes that the history keeps")
}

// reasonValue is a pflag.Value.
type reasonValue string

func (r *reasonValue) String() string { return string(*r) }

func (*reasonValue) Type() string { return "string" }

func (r *reasonValue) Set(text string) error {
	*r = reasonValue(text)
	return api.CheckReason(text)
}

// parseLabels reads the values of --label.
func parseLabels(flags []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, flag := range flags {
		key, value, hasValue := strings.Cut(flag, "=")
		if !hasValue {
			return nil, fmt.Errorf("--label takes KEY=VALUE, not %.70q", flag)
		}
		labels[key] = value
	}
	return labels, api.CheckLabels(labels)
}

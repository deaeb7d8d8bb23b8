package manifest

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// maxLabelBytes keeps a target's labels within what a plan allows.
const maxLabelBytes = 1536

var (
	unfit = regexp.MustCompile(`[^A-Za-z0-9_:/@-]`)
	// credential matches the keys of labels that a plan would refuse, as holding a secret.
	credential = regexp.MustCompile(`(?i)(pass(wd|words?|phrase)?|pwd?|secret|token` +
		`|(api|private|secret|access).?key|psk|k_g)$`)
)

// TargetName returns kind/namespace/name, or kind/name, with the kind in lower case. Where that cannot be a target's
// name, for its length or its characters, it returns what fits of it, then + and a hash of the whole.
func TargetName(kind, namespace, name string) string {
	if namespace != "" {
		name = namespace + "/" + name
	}
	name = strings.ToLower(kind) + "/" + name
	if api.CheckName(name) == nil {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.200s+%x", unfit.ReplaceAllString(name, "_"), hash[:6])
}

// TargetLabels returns an object's labels, as many as fit, with its kind and namespace under those keys.
func TargetLabels(kind, namespace string, own map[string]string) map[string]string {
	labels, room := map[string]string{}, maxLabelBytes
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if size := len(key) + len(own[key]); own[key] != "" && size <= room && !credential.MatchString(key) {
			labels[key], room = own[key], room-size
		}
	}
	if labels["kind"] = kind; namespace != "" {
		labels["namespace"] = namespace
	}
	return labels
}

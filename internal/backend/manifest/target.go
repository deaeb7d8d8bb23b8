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

// maxLabelBytes keeps the total size of a target's labels within the limit that plans enforce.
const maxLabelBytes = 1536

var (
	forbiddenInName = regexp.MustCompile(`[^A-Za-z0-9_:/@-]`)
	// secretLabelKey matches label keys that look like the name of a secret, such as "password". A plan may not have such
	// labels.
	secretLabelKey = regexp.MustCompile(`(?i)(pass(wd|words?|phrase)?|pwd?|secret|token` +
		`|(api|private|secret|access).?key|psk|k_g)$`)
)

// TargetName returns kind/namespace/name, or kind/name, with the kind in lower case. If the result is too long for a
// target's name or has forbidden characters, TargetName shortens it, replaces those characters, and appends "+" and a
// hash of the full name.
func TargetName(kind, namespace, name string) string {
	if namespace != "" {
		name = namespace + "/" + name
	}
	name = strings.ToLower(kind) + "/" + name
	if api.CheckName(name) == nil {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.200s+%x", forbiddenInName.ReplaceAllString(name, "_"), hash[:6])
}

// TargetLabels returns the labels of an object's target: "kind", "namespace", and as many of the object's own labels as
// fit. It leaves out labels that are empty or look like secrets.
func TargetLabels(kind, namespace string, own map[string]string) map[string]string {
	labels, bytesLeft := map[string]string{}, maxLabelBytes
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if size := len(key) + len(own[key]); own[key] != "" && size <= bytesLeft && !secretLabelKey.MatchString(key) {
			labels[key], bytesLeft = own[key], bytesLeft-size
		}
	}
	labels["kind"] = kind
	if namespace != "" {
		labels["namespace"] = namespace
	}
	return labels
}

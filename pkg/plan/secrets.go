package plan

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
)

// A plan is stored on the bus as it is, so what looks like a secret is refused, and never quoted.

var (
	// secretText matches a private key, a URL with a password, and the two ways to feed chpasswd.
	secretText = regexp.MustCompile(`PRIVATE KEY-----|://[^\s/:@]*:[^\s/@]+@` +
		`|:.*\|\s*(sudo )?chpasswd|(?s:chpasswd:.*?\blist:)`)
	assignment = regexp.MustCompile(`(?:^|[^\w/.-])([\w.-]+)["']?[ \t]*[:=][ \t]*["']?`)
	// noLiteral matches an assigned value that is empty, a flag, or computed by a shell or a template.
	noLiteral = regexp.MustCompile(`^(?i:$|[\s"']|(true|false|yes|no|null)\b|\$[({]|\$[a-z_]\w*(["'\s]|$)|\{\{)`)
)

// ending returns the end of a key, in lower case and with underscores. The tests of a key are asked for each value
// under it, where regular expressions would take most of the time of a large plan.
func ending(key string) string {
	return strings.ReplaceAll(strings.ToLower(key[max(len(key)-16, 0):]), "-", "_")
}

func endsIn(text string, ends ...string) bool {
	return slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(text, end) })
}

// isPasswordKey tells the keys under which a literal is taken for a secret. k_g is IPMI's BMC key.
func isPasswordKey(key string) bool {
	key = ending(key)
	if endsIn(key, "proxy_pass", "fastcgi_pass", "uwsgi_pass", "grpc_pass") { // nginx's pass is a verb
		return false
	}
	kind, isKey := strings.CutSuffix(key, "key")
	return endsIn(key, "password", "passphrase", "rootpw", "bindpw", "secret", "token", "_pwd") ||
		endsIn("_"+strings.ReplaceAll(key, ".", "_"), "_pass", "_passwd", "_psk", "_k_g") ||
		(isKey && endsIn(strings.TrimSuffix(kind, "_"), "api", "private", "secret", "access"))
}

// isPasswordsKey tells the keys of a map or list whose every value is a secret.
func isPasswordsKey(key string) bool { return endsIn("_"+ending(key), "_passwords", "_chpasswd") }

// holdsSecret looks into a text, such as cloud-init's user data or a script.
func (r *reader) holdsSecret(text string) bool {
	if !strings.ContainsAny(text, ":=-") {
		return false
	}
	holds, known := r.secrets[text]
	if !known {
		holds = scanForSecret(text)
		put(&r.secrets, text, holds)
	}
	return holds
}

func scanForSecret(text string) bool {
	if secretText.MatchString(text) {
		return true
	}
	for {
		at := assignment.FindStringSubmatchIndex(text)
		if at == nil {
			return false
		}
		key := text[at[2]:at[3]]
		if text = text[at[1]:]; isPasswordKey(key) && !noLiteral.MatchString(text) {
			return true
		}
	}
}

// guardsValues tells whether an entry holds secrets, given the key and the size of the map that it is in.
// One value alone under a password is a reference gone wrong; a larger map is settings about passwords.
func guardsValues(outer string, size int, entry pair) bool {
	if outer == "chpasswd" {
		return entry.key.Value != "users" && entry.key.Value != "expire"
	}
	return isPasswordsKey(outer) || (size == 1 && entry.value.Kind == yaml.ScalarNode && isPasswordKey(outer))
}

// checkNamedValue reads the parameters {name: K, value: V} as it would K: V.
func (p *parser) checkNamedValue(params action.Params, value *yaml.Node) {
	var name string
	if value != nil && json.Unmarshal(params["name"], &name) == nil &&
		string(params["value"]) != "null" && !isReference(params["value"]) {
		p.freeForm(value, name, false)
	}
}

func (r *reader) refuseSecret(n *yaml.Node, key string) {
	r.fail(n, `%.80s: a plan may not hold a secret; write {secret: NAME} or {model: "NODE:path:to:key"} for the whole value`,
		yamldoc.Key(key))
}

// reference returns the entries as a reference to a secret, or nil if they are not one.
func (p *parser) reference(entries []pair) map[string]any {
	if len(entries) != 1 || entries[0].value.Kind != yaml.ScalarNode {
		return nil
	}
	kind, value := entries[0].key.Value, entries[0].value
	object := map[string]any{kind: p.text(value, kind)}
	ref, ok := action.AsReference(object)
	switch node, path, _ := strings.Cut(ref.Model, ":"); {
	case kind == "secret" && !filepath.IsLocal(ref.Secret):
		p.fail(value, "secret must name a file within the service's secrets directory")
	case ref.Upload != "":
		p.fail(value, "%s is muster's own key; to name a file, write {file: PATH} as a parameter's whole value", kind)
	case !ok:
		return nil
	case kind == "model" && (node == "" || path == ""):
		p.fail(value, `model must be "NODE:path:to:key"`)
	}
	p.plan.UsesModel = p.plan.UsesModel || ref.Model != ""
	return object
}

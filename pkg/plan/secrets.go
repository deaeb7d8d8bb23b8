package plan

import (
	"encoding/json"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
)

// A plan's text is stored on the bus unchanged. So the parser refuses anything that looks like a secret, and never quotes
// it in an error.

var (
	// secretText matches a private key, a URL with a password, a pipe into chpasswd, and cloud-init's chpasswd list.
	secretText = regexp.MustCompile(`PRIVATE KEY-----|://[^\s/:@]*:[^\s/@]+@` +
		`|:.*\|\s*(sudo )?chpasswd|(?s:chpasswd:.*?\blist:)`)
	assignment = regexp.MustCompile(`(?:^|[^\w/.-])([\w.-]+)["']?[ \t]*[:=][ \t]*["']?`)
	// noLiteral matches an assigned value that is empty, a flag, or computed by a shell, printf or a template.
	noLiteral = regexp.MustCompile(`^(?i:$|[\s"']|(true|false|yes|no|null)\b|\$[({]|\$[a-z_]\w*(["'\s]|$)|\{\{` +
		`|%s(["'\s\\]|$)|\x60[^\x60\n]+\x60)`)
)

// ending returns the last 16 bytes of a key, in lower case and with _ for -. Keys are tested by their endings because
// regular expressions would take most of the time of parsing a large plan.
func ending(key string) string {
	return strings.ReplaceAll(strings.ToLower(key[max(len(key)-16, 0):]), "-", "_")
}

func endsIn(text string, ends ...string) bool {
	return slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(text, end) })
}

// isPasswordKey tells whether a literal value under this key counts as a secret. k_g is IPMI's BMC key.
func isPasswordKey(key string) bool {
	key = ending(key)
	if endsIn(key, "proxy_pass", "fastcgi_pass", "uwsgi_pass", "grpc_pass") { // in nginx, these forward a request
		return false
	}
	kind, isKey := strings.CutSuffix(key, "key")
	return endsIn(key, "password", "passphrase", "rootpw", "bindpw", "secret", "token", "_pwd") ||
		endsIn("_"+strings.ReplaceAll(key, ".", "_"), "_pass", "_passwd", "_psk", "_k_g") ||
		(isKey && endsIn(strings.TrimSuffix(kind, "_"), "api", "private", "secret", "access"))
}

// isPasswordsKey tells whether every value in the map or list under this key counts as a secret.
func isPasswordsKey(key string) bool { return endsIn("_"+ending(key), "_passwords", "_chpasswd") }

// holdsSecret tells whether a text, such as cloud-init's user data or a script, contains what looks like a secret.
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
		text = text[at[1]:]
		if isPasswordKey(key) && !noLiteral.MatchString(text) {
			return true
		}
	}
}

// marksSecrets tells whether the value of a map's entry counts as a secret. outer is the key that holds the map, and size
// is the map's number of entries. Under a key such as `password`, a map with one entry is probably a mistyped {secret:
// NAME}, so its value counts. A larger map probably holds settings about passwords, so its values do not.
func marksSecrets(outer string, size int, entry pair) bool {
	if outer == "chpasswd" {
		return entry.key.Value != "users" && entry.key.Value != "expire"
	}
	return isPasswordsKey(outer) || (size == 1 && entry.value.Kind == yaml.ScalarNode && isPasswordKey(outer))
}

// checkNamedValue looks for a secret in the parameters {name: K, value: V}, as if the plan had written K: V.
func (p *parser) checkNamedValue(params action.Params, value *yaml.Node) {
	var name string
	if value != nil && json.Unmarshal(params["name"], &name) == nil &&
		string(params["value"]) != "null" && !isReference(params["value"]) {
		p.scanForSecrets(value, name)
	}
}

// scanForSecrets refuses a secret in a value that is not read as a parameter here. Nothing else in the value counts.
func (p *parser) scanForSecrets(n *yaml.Node, key string) {
	templates, usesModel := p.templates, p.plan.UsesModel
	defer func() { p.templates, p.plan.UsesModel = templates, usesModel }()
	p.templates = nil
	p.freeForm(n, key, false)
}

// refuseSecretInText checks a parameter whose type is text, and so takes no reference. It lets an assignment such as
// token=x pass, because a selector or a regular expression may well have one.
func (r *reader) refuseSecretInText(n *yaml.Node, key string) {
	if n.Value != "" && (isPasswordKey(key) || (strings.ContainsAny(n.Value, ":-") && secretText.MatchString(n.Value))) {
		r.fail(n, "%.80s: a plan may not hold a secret, such as a password in a URL", yamldoc.Key(key))
	}
}

const secretMustBeLocal = "secret must name a file within the service's secrets directory"

const varsHoldNoSecrets = "%.80s: a variable may not hold a secret, or a reference to one; " +
	"write {secret: NAME} in the parameter that needs the secret. NAME may have variables"

func (r *reader) refuseSecret(n *yaml.Node, key string) {
	if r.inVars {
		r.fail(n, varsHoldNoSecrets, yamldoc.Key(key))
		return
	}
	r.fail(n, `%.80s: a plan may not hold a secret; write {secret: NAME} or {model: "NODE:path:to:key"} for the whole value`,
		yamldoc.Key(key))
}

// reference returns a map's entries as a {secret: NAME} or {model: …} reference. It returns nil if the map is not a
// reference.
func (p *parser) reference(entries []pair) map[string]any {
	if len(entries) != 1 || entries[0].value.Kind != yaml.ScalarNode {
		return nil
	}
	kind, value := entries[0].key.Value, entries[0].value
	object := map[string]any{kind: value.Value}
	if isNull(value) {
		object[kind] = ""
	}
	ref, ok := action.AsReference(object)
	switch node, path, _ := strings.Cut(ref.Model, ":"); {
	case kind == "secret" && !filepath.IsLocal(ref.Secret):
		p.fail(value, secretMustBeLocal)
	case ref.Upload != "":
		p.fail(value, "the key %s is reserved for muster; to name a file, write {file: PATH} as a parameter's whole value", kind)
	case !ok:
		return nil
	case p.inVars:
		p.fail(value, varsHoldNoSecrets, kind)
		return object
	case slices.ContainsFunc(p.templates[value], func(piece part) bool { return isRunPath(piece.Path) }):
		p.fail(value, "the name after %s: may use variables, and a target's name, parent and labels, "+
			"but no value from the run", kind)
	case kind == "model" && (node == "" || path == ""):
		p.fail(value, `model must be "NODE:path:to:key"`)
	}
	if p.templates[value] != nil {
		object[kind] = p.template(value, kind, reflect.TypeFor[string]())
	}
	p.plan.UsesModel = p.plan.UsesModel || ref.Model != ""
	return object
}

package reclass_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// generator writes a random model. Each key normally has a fixed type and refers only to earlier keys, so most models
// resolve. The field mistakes is the probability of breaking one of those rules, and differs between models.
type generator struct {
	*rand.Rand
	mistakes float64
	dates    bool // whether to include dates, which reclass cannot print as JSON
	queries  bool
	// lenient is the +IgnoreErrors option, or empty. All queries of a model use the same option, because in reclass a
	// value that one query ignores also disappears from the other queries' results.
	lenient string
	files   map[string]string
}

// The first letter of a key gives its type: scalar, list or map.
var (
	topKeys   = []string{"s0", "s1", "l0", "m0", "s2", "l1", "m1", "s3", "m2", "l2", "s4"}
	innerKeys = []string{"sa", "sb", "lc", "md"}

	classFiles = []string{"a", "b/init", "b/c", "b/d/e", "b.f", "g", "os/old", "os/new"}
	nodeFiles  = []string{"n1", "site/n2.example", "_hidden/n3", "site/rack/n4"}

	scalars = strings.Split(`1|2|0|-7|+1|0644|0x1F|0b11|1_000|0o644|089|123456789012345678901234|52:54:00:12:34:56|22:22|`+
		`52:54:00:12:34:60|8080:80|1:30.5|1.0|1.0e+3|1.|.5|1.10|.inf|-.inf|1e3|1.0e3|-.5|1.0e+16|0.00001|yes|No|ON|off|y|n|tRUE|`+
		`true|False|~|Null||''|'1'|"yes"|!!str 12|!!float 3|2017-8-1|10.0.0.1|db|web|db|two words|"it's"|'say "hi"'|`+
		`"a\tb"|"line\n"|"a\n\nb"|"a \nb"|' lead'|'a: b'|'a #b'|'- a'|-a|'*'|'='|'<<'|'a,b'|'end:'|'---'|"\x7f\e"|$v|'a}'|a\b|`+
		`é|"\U0001F600"|http://h:80/p?q=[1]`, "|")
	dates  = []string{"2017-08-01", "2017-08-01T10:00:00Z", "2001-12-14 21:59:43.10 -5", "2001-12-14 21:59:00"}
	fill   = []string{"x", "-", " ", "é", "\t", "\n", "$", "}", "]", `\`, `\\`, `\${s0}`, ` \$[x]`, "'", ":", `\}`}
	broken = []string{"${gone}", "${m0:gone}", "${m0:${gone}}", "${ s0 }", "${s0:-y}", "${s0", "${}", "${l0:0}", `${m0\:sa}`}
)

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) chance(p float64) bool { return g.Float64() < p }

func (g *generator) errs() bool { return g.chance(g.mistakes) }

// randomModel returns the files of a model, and the name of one of its nodes.
func randomModel(seed uint64, withDates, withQueries bool) (files map[string]string, node string) {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), dates: withDates, files: map[string]string{}}
	g.mistakes, g.queries = pick(g, 0, 0, 0, 0.005, 0.03), withQueries && g.chance(0.25)
	g.lenient = pick(g, "", "", "+IgnoreErrors ", "+ignoreerrors")
	composed := g.settings()
	g.files["classes/defaults.yml"] = g.defaults()
	for i, stem := range classFiles {
		g.files["classes/"+stem+pick(g, ".yml", ".yml", ".yaml")] = g.entity(g.includes(stem, classFiles[i+1:]), false)
	}
	classes := g.includes("", classFiles)
	for _, stem := range nodeFiles {
		if g.chance(0.3) {
			classes = g.includes("", classFiles)
		}
		own := slices.Clone(classes)
		if g.chance(0.2) {
			own = append(own, "os.${os}")
		}
		g.files["nodes/"+stem+".yml"] = g.entity(slices.Insert(own, pick(g, 0, 0, 0, len(classes)), "defaults"), true)
	}
	node = pick(g, nodeFiles...)
	if composed && node[0] != '_' {
		return g.files, strings.ReplaceAll(node, "/", ".")
	}
	return g.files, node[strings.LastIndex(node, "/")+1:]
}

func (g *generator) settings() (composed bool) {
	lines := []string{"storage_type: yaml_fs"}
	for _, line := range []string{
		"allow_none_override: true", "allow_scalar_over_dict: true", "allow_scalar_over_list: yes",
		"allow_list_over_scalar: true", "allow_dict_over_scalar: true", "strict_constant_parameters: false",
		"ignore_overwritten_missing_references: false", "group_errors: false", "compose_node_name: true",
		"ignore_class_notfound: true", "ignore_class_notfound_regexp: ['opt\\.', 'x$']", "default_environment: prd",
		"pretty_print: false", "class_mappings_match_path: true", "scalar_parameters: m0",
		`class_mappings: ['n[12]* g', '/^site.(r)?/ b.c b.f', '/n(\d)$/ by.\\1', '*/n? os.old']`,
	} {
		if g.chance(0.15) {
			lines = append(lines, line)
		}
	}
	for _, n := range []string{"1", "3", "4"} {
		g.files["classes/by/"+n+".yml"] = "parameters: {mapped: " + n + "}"
	}
	g.files["reclass-config.yml"] = strings.Join(lines, "\n")
	return slices.Contains(lines, "compose_node_name: true")
}

// defaults returns a class that sets every key that a reference may name.
func (g *generator) defaults() string {
	order := g.Perm(len(topKeys))
	if g.chance(0.6) {
		slices.Sort(order)
	}
	text := fmt.Sprintf("parameters:\n  os: %s\n  which: %s\n  records: [{sa: first}, {sa: '${s0}'}]\n",
		pick(g, "old", "new"), pick(g, "sa", "sb"))
	for _, rank := range order {
		text += "  " + topKeys[rank] + ":" + g.literal(topKeys[rank][0], rank, 2, true)
	}
	return text
}

func (g *generator) includes(own string, candidates []string) (names []string) {
	for _, i := range g.Perm(len(candidates)) {
		name := strings.ReplaceAll(strings.TrimSuffix(candidates[i], "/init"), "/", ".")
		switch {
		case !g.chance(0.25):
		case g.errs():
			names = append(names, pick(g, "opt.gone", "gone", "a b", "a/b", "os.${gone}", "os.${os}", ".g"))
		case own == "b/c" && strings.HasPrefix(name, "b."):
			names = append(names, name[1:])
		case own == "b/d/e" && name == "g":
			names = append(names, "...g")
		default:
			names = append(names, name)
		}
	}
	return names
}

func (g *generator) entity(classes []string, isNode bool) string {
	text := "classes:\n"
	for _, class := range classes {
		text += "- " + class + "\n"
	}
	text += "applications:\n"
	for range g.IntN(3) {
		text += "- " + pick(g, "", "", "~") + pick(g, "ntp", "ssh", "web") + "\n"
	}
	if g.chance(0.2) {
		text += "environment: " + pick(g, "prd", "dev") + "\n"
	}
	text += "parameters:\n"
	for range g.IntN(5) {
		rank := g.IntN(len(topKeys))
		text += g.entry(topKeys[rank], rank, 1)
	}
	if g.chance(0.1) {
		text += "  base: &base {p: 1, q: [2], 3: x}\n  derived: {q: [3], <<: [*base, {p: 2, r: 2}], yes: *base}\n"
	}
	if g.chance(0.05) {
		text += "  " + strings.Repeat("long key ", 15) + ": " + strconv.Quote(g.prose()) + "\n"
	}
	if g.queries && g.chance(0.5) {
		text += g.query()
	}
	if (g.queries && isNode) || g.chance(0.15) {
		text += g.exports()
	}
	return text
}

// entry returns the YAML of a key and its value. The value may refer to the keys in topKeys[:rank].
func (g *generator) entry(key string, rank, depth int) string {
	kind, prefix := key[0], ""
	if g.errs() {
		kind = pick[byte](g, 's', 'l', 'm')
	}
	if g.chance(0.1) {
		prefix = "~"
	} else if g.chance(0.004) || g.errs() {
		prefix = "="
	}
	return strings.Repeat("  ", depth) + prefix + key + ":" + g.value(kind, rank, depth+1)
}

func (g *generator) value(kind byte, rank, depth int) string {
	switch {
	case g.errs():
		return " " + strconv.Quote(pick(g, broken...)) + "\n"
	case rank > 0 && kind == 's' && g.chance(0.25):
		return " " + strconv.Quote(g.text(rank)) + "\n"
	case g.chance(0.25):
		if reference := g.reference(kind, rank); reference != "" {
			return " " + reference + "\n"
		}
	}
	return g.literal(kind, rank, depth, false)
}

func (g *generator) literal(kind byte, rank, depth int, complete bool) string {
	const deepest = 4
	indent, text := strings.Repeat("  ", depth), ""
	switch {
	case kind == 'l':
		for range g.IntN(3) * max(0, min(1, deepest-depth)) {
			text += indent + "-" + g.value(pick[byte](g, 's', 's', 's', 'm', 'l'), rank, depth+1)
		}
		return collection(text, "[]")
	case kind == 'm' && complete && depth == 2:
		for _, key := range innerKeys {
			text += indent + key + ":" + g.literal(key[0], rank, depth+1, false)
		}
		return "\n" + text
	case kind == 'm':
		for range g.IntN(3) * max(0, min(1, deepest-depth)) {
			text += g.entry(pick(g, innerKeys...), rank, depth)
		}
		if g.chance(0.1) {
			text += indent + pick(g, "1", "'1'", "yes", "~", "1.5", "'${s0}'", "é", "'a b'") + ": " + pick(g, scalars...) + "\n"
		}
		return collection(text, "{}")
	case g.dates && g.chance(0.05):
		return " " + pick(g, dates...) + "\n"
	case g.chance(0.05):
		return " " + strconv.Quote(g.prose()) + "\n"
	}
	return " " + pick(g, scalars...) + "\n"
}

func collection(block, empty string) string {
	if block == "" {
		return " " + empty + "\n"
	}
	return "\n" + block
}

// prose returns text that is long enough for YAML output to fold it.
func (g *generator) prose() (text string) {
	words := []string{"alpha ", "beta ", "gamma-delta ", pick(g, "  ", "it's ", "x\n", "é ", "a: ", "word ")}
	for range 10 + g.IntN(30) {
		text += pick(g, words...)
	}
	return text + "end"
}

// reference returns a reference to a value of the given kind, or "" if topKeys[:rank] has no such value.
func (g *generator) reference(kind byte, rank int) string {
	if g.errs() {
		rank = len(topKeys)
	}
	var paths []string
	for _, key := range topKeys[:rank] {
		if key[0] == kind {
			paths = append(paths, key, key)
		}
		for _, inner := range innerKeys {
			if key[0] == 'm' && inner[0] == kind {
				paths = append(paths, key+":"+inner)
			}
		}
		if key[0] == 'm' && kind == 's' {
			paths = append(paths, key+":${which}")
		}
	}
	if kind == 's' && rank > 0 && g.chance(0.15) {
		paths = []string{"_reclass_:name:short", "_reclass_:environment", "records:0:sa", "records:1:sa", "records:-2:sa"}
	}
	if len(paths) == 0 {
		return ""
	}
	return "${" + pick(g, paths...) + "}"
}

func (g *generator) text(rank int) (text string) {
	for range 2 + g.IntN(3) {
		if g.chance(0.5) {
			text += g.reference(pick[byte](g, 's', 's', 's', 's', 'l', 'm'), rank)
		} else {
			text += pick(g, fill...)
		}
	}
	return text
}

func (g *generator) exports() string {
	text := "exports:\n"
	if g.chance(0.8) {
		text += "  role: " + pick(g, "db", "web", "1", "'1'", "true", "1.0", "~", "${os}") + "\n"
	}
	for _, key := range []string{"sa", "lc", "md"} {
		if g.chance(0.5) {
			text += g.entry(key, len(topKeys), 1)
		}
	}
	if g.chance(0.05) {
		text += "  sa: ${gone}\n"
	}
	return text
}

func (g *generator) query() string {
	condition := pick(g, "if ", "IF ")
	for i := range 1 + g.IntN(3) {
		if i > 0 {
			condition += pick(g, " and ", " or ", " OR ")
		}
		sides := []string{
			pick(g, "exports:role", "exports:role", "exports:sa", "exports:md:sa", "exports:lc"),
			pick(g, "db", "web", "1", "1.0", "TRUE", "false", "-7", `"1"`, "self:os", "self:os", "self:l0", "self:s2"),
		}
		if g.chance(0.2) {
			slices.Reverse(sides)
		}
		condition += strings.Join(sides, pick(g, " == ", " != "))
	}
	key, export := "names", ""
	if g.chance(0.7) {
		key = pick(g, "found", "~found", "others")
		export = pick(g, "exports:role ", "exports:sa ", "exports:md ", "exports:md:sa ")
		condition = pick(g, "", condition)
	}
	if g.errs() {
		condition = pick(g, "if", "if a == b", "if exports:role = db", "if exports:role == self:gone", "x y")
	}
	options := g.lenient + pick(g, " ", " ", "+AllEnvs ")
	return fmt.Sprintf("  %s: $[ %s%s%s ]\n", key, options, export, condition)
}

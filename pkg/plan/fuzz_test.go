package plan_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/service/outside"
	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

const outsideManifest = `{"v": 1, "name": "dns", "noun": "record",
  "actions": [{"name": "dns.record", "effect": "changes", "timeout": "1m", "outputs": ["id"], "params": {
    "ttl": {"type": "count"}, "to": {"type": "list", "of": {"type": "text"}}}}],
  "sources": [{"name": "zone", "query": {"type": "list", "of": {"type": "text"}}}],
  "settings": [{"key": "dns.key", "type": "text", "secret": true}]}`

// FuzzParse reads a plan, with the parameters of any action. It uses its second input in each way in which other text
// meets a plan: as --set, as a file of variables, as --var, as a value from the run, and as an outside worker's manifest.
func FuzzParse(f *testing.F) {
	f.Add(everyKey, "ssh.with.port=1")
	f.Add(rollout, "upgrade.with.states=b")
	f.Add(rollout, "timeout=5m")
	f.Add(withBlock("serial: [1, 50%], soak: 1m, max_unavailable: [10%, {per: rack, max: 1}]"), "roll.stages=[]")
	f.Add(withBlock(`only_during: [{days: [sat], from: "22:00", until: "24:00", zone: Europe/Berlin}]`),
		"always=[{name: z, action: maas.configure}]")
	f.Add(withInner("&i {name: i, action: salt.refresh}, {<<: *i, name: j}"), "j.retries=1")
	f.Add(withPillar("{a: &a {k: [1]}, b: x, c: *a}", `{a: "${{ vars.a.k }}", b: "http://${{ vars.b }}/$${{${{ run.id }}"}`),
		"vars={b: [c]}")
	f.Add(afterEvent(`action: port.wait, with: {port: "${{ stages.first.outputs.p }}"}, when: "${{ target.labels.gpu }}"`),
		"second.unless=${{ stages.first.changed }}")
	f.Add(withAction("maas.deploy", `{user_data: {secret: "a/${{ target.name }}"}}`), "other_stages=[a]")
	f.Add(withTargets("{name: a, with: {t: {port: 1}, other: {x: y}}}"), `s.with.host="${{ target.address }}"`)
	f.Add(anchored, "retries=2")
	f.Add(withStage(`ignore: "cmp[01:02]"`), "targets={a: [b]}")
	f.Add(withUserData(`{a: {secret: s/t}, b: 'x=y', c: [{model: "n:a:b"}], $upload: h}`),
		"s.with.nics=[{bridge: b, model: e1000}]")
	f.Add(withAction("maas.deploy", "{user_data: {file: f}}"), "s.with.user_data={secret: ../s}")
	f.Add(withAction("salt.state", "{states: a, pillar: {<<: {k: {model: 'n:k'}}}}"), "s.with.pillar={model: n}")
	f.Add(withAction("reclass.dynamic_node_present", "{class_mapping: [{m: {expression: all}}]}"),
		"s.with.class_mapping.model=n")
	f.Add(withAction("reclass.cluster_meta_present", "{name: k, value: {secret: s}}"), "s.with.value=|\n  a\n  b")
	f.Add(strings.Replace(withTargets(""), "[]", "{inventory: h, with_vars: {s: {port: $p}}}", 1),
		"targets.g={maas: {pool: p}}")
	f.Add(`{"targets": {"g": ["a"]}, "stages": [{"name": "s", "action": "maas.wait", "targets": "g"}]}`, "timeout=1e3")
	f.Add(withStage("serial: [1, 2], approval: {at: [start, batches], timeout: 4h, not_by_starter: true}"), "second.serial=1")
	f.Add(withPillar("{x: [1]}", `{a: "${{ vars.x }}"}`), "x: &a {k: ['${{ run.id }}', {secret: s}]}\ny: {<<: *a}")
	f.Add(withPillar("{x: a}", `{a: "https://h/${{ vars.x }}?q=${{ vars.x }}"}`), `{"$template": {"parts": []}}`)
	f.Add(withAction("maas.configure", `{disk_layout: {type: custom, disk: {
    sda: {type: physical, partition_schema: {part1: {size: 9G, type: ext4, mount: /}, part2: {size: 2GiB}}},
    md0: {type: raid, level: 1, devices: [sdb], partitions: [sda-part2]},
    vg: {type: lvm, devices: [md0], volume: {a: {size: 1T, type: swap, mount: none}, b: {size: 100%}}}}}}`),
		"s.with.disk_layout={type: lvm, root_size: 20, volume_size: 9G}")
	f.Add(withAction("maas.configure", `{interfaces: {bond0: {type: bond, parents: [eth0, eth1], mtu: 9000},
    v: {type: vlan, parents: [bond0], vid: 7}, br0: {type: bridge, parents: [v], subnet: 192.0.2.0/24}}}`), "s.retries=1")
	f.Add(withAction("prometheus.wait", `{query: 'sum by (a) (rate(e{b="${{ target.name }}"}[5m]))[1h:]', max: 1}`), "a")
	f.Add(withAction("dns.record", "{ttl: 60, to: [a]}"), outsideManifest)
	f.Fuzz(func(t *testing.T, text, other string) {
		catalog := services.Catalog()
		if strings.Contains(other, `"v"`) {
			catalog = append(slices.Clip(catalog), readManifest(t, other)...)
		}
		stored, err := readSoundly(t, catalog, text, api.Options{})
		saved, savedErr := readSoundly(t, catalog, fuzztest.AsWindowsSaves(text), api.Options{})
		require.Equal(t, stored, saved, "%v, but as Windows saves it: %v", err, savedErr)
		_, _ = readSoundly(t, catalog, text, api.Options{Set: []string{other}})
		if strings.Contains(text, "vars.") {
			_, _ = readSoundly(t, catalog, text, fromFile(other))
			_, _ = readSoundly(t, catalog, text, given("x", asJSON(t, other)))
		}
		checkStaysAValue(t, other)
	})
}

// readSoundly returns a plan as it is stored. It fails the test unless the plan is sound, or the error says where it is.
func readSoundly(t *testing.T, catalog action.Catalog, text string, options api.Options) (_ string, err error) {
	var p *plan.Plan
	fuzztest.Quickly(t, func() {
		var document *plan.Document
		if document, err = plan.Read("plan.yaml", []byte(text), options); err == nil {
			p, err = document.Build(plan.Inputs{Catalog: catalog})
		}
	})
	if err != nil {
		var first *plan.Error
		require.ErrorAs(t, err, &first)
		switch {
		case options.Set != nil && strings.HasPrefix(first.File, "--set "), options.Vars != nil && first.File == "--var x":
		case options.VarFiles != nil && first.File == options.VarFiles[0].Name:
			fuzztest.NamesALine(t, err, first.File, options.VarFiles[0].Text)
		default:
			fuzztest.NamesALine(t, err, "plan.yaml", text)
		}
		return "", err
	}
	if len(p.Targets) > 1000 {
		t.Skip("more targets take longer, and show no more")
	}
	checkSound(t, p)
	require.JSONEq(t, asJSON(t, p), asJSON(t, stored(t, p)), "a run's log gives it back")
	return asJSON(t, p), nil
}

// readManifest returns the worker that a manifest describes, or none if the manifest is refused.
func readManifest(t *testing.T, text string) []action.Worker {
	path := filepath.Join(t.TempDir(), "worker.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	var w action.Worker
	var err error
	fuzztest.Quickly(t, func() { w, err = outside.Load(path) })
	if err != nil {
		return nil
	}
	_, err = w.Manifest()
	require.NoError(t, err, "what was read can be written")
	return []action.Worker{w}
}

// checkStaysAValue checks that a text from --var or from the run is refused, or arrives unchanged at its place.
func checkStaysAValue(t *testing.T, value string) {
	if !utf8.ValidString(value) { // JSON, in which values travel, has no form for it
		return
	}
	place := places[len(value)%len(places)]
	path, options := "${{ stages.first.outputs.x }}", api.Options{}
	if len(value)%2 == 0 {
		path, options = "${{ vars.x }}", given("x", asJSON(t, value))
	}
	pillar := strings.NewReplacer("PATH", path, "X", `"`+path+`"`).Replace(place.pillar)
	p, err := buildWith(afterEvent("action: salt.state, with: {states: s, pillar: "+pillar+"}"), options)
	if err != nil {
		require.NotEmpty(t, options.Vars, "%v", err)
		return
	}
	if params, err := fill(p, value); err == nil {
		require.JSONEq(t, asJSON(t, place.want(value, value)), string(params["pillar"]))
	}
}

// checkSound checks the invariants of a parsed plan that the coordinator and the workers rely on.
func checkSound(t *testing.T, p *plan.Plan) {
	seen := map[string]bool{}
	for _, target := range p.Targets {
		require.NoError(t, api.CheckName(target.Name))
		require.False(t, seen[strings.ToLower(target.Name)], "%s is there twice", target.Name)
		seen[strings.ToLower(target.Name)] = true
		for _, params := range target.With {
			checkParams(t, p, params)
		}
	}
	require.NotEmpty(t, p.Stages)
	reached := map[int]bool{}
	for range p.Stages {
		for i, s := range p.Stages {
			reached[i] = !slices.ContainsFunc(s.After, func(earlier int) bool { return !reached[earlier] })
		}
	}
	for i, s := range p.Stages {
		require.True(t, reached[i], "stage %s can never start", s.Name)
		require.NoError(t, api.CheckToken(s.Name))
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(s.Targets))), len(s.Targets))
		require.Subset(t, s.Targets, s.Ignored)
		require.True(t, len(s.Targets) == 0 || slices.Max(s.Targets) < len(p.Targets))
		require.True(t, s.IsBlock() || s.Timeout > 0 || len(s.Targets) == len(s.Ignored), "work has a deadline")
		checkParams(t, p, s.With)
		checkFlow(t, p, i)
	}
}

// checkFlow checks a stage's place in or around a block, and that its windows and times let a target start.
func checkFlow(t *testing.T, p *plan.Plan, index int) {
	s := p.Stages[index]
	require.Equal(t, s.Action == "", s.IsBlock())
	require.False(t, p.Earlier(index)[index], "stage %s comes before itself", s.Name)
	for _, i := range s.After {
		require.Empty(t, p.Stages[i].Block, "stage %s follows an inner stage", s.Name)
	}
	for n, i := range s.Inner {
		inner := p.Stages[i]
		require.Equal(t, index+1+n, i, "the inner stages follow their block")
		require.Equal(t, s.Name, inner.Block)
		require.Equal(t, s.Targets, inner.Targets)
		require.False(t, inner.IsBlock())
		require.True(t, n > 0 || inner.Part == api.PartStages)
	}
	for _, window := range slices.Concat(s.MaxUnavailable, s.Concurrency) {
		require.Positive(t, window.Size(1))
	}
	schedule, err := plan.NewSchedule(s.OnlyDuring)
	require.NoError(t, err)
	require.True(t, schedule.IsOpen(schedule.NextOpen(time.Date(2026, 3, 23, 0, 0, 0, 0, time.UTC))))
}

// checkParams checks every reference in the parameters. Like a worker, it searches at any depth.
func checkParams(t *testing.T, p *plan.Plan, params action.Params) {
	var check func(value any)
	check = func(value any) {
		switch ref, _ := action.AsReference(value); {
		case ref.Secret != "":
			require.True(t, filepath.IsLocal(ref.Secret), "%q is outside the secrets directory", ref.Secret)
		case ref.Model != "":
			require.Regexp(t, `(?s)^[^:]+:.`, ref.Model)
			require.True(t, p.UsesModel)
		case ref.Upload != "":
			require.True(t, ref.Upload == "unread" && len(p.Unread) > 0, "the plan names the upload %q by itself", ref.Upload)
		}
		list, _ := value.([]any)
		object, _ := value.(map[string]any)
		for _, inner := range slices.AppendSeq(list, maps.Values(object)) {
			check(inner)
		}
	}
	for _, raw := range params {
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.UseNumber()
		var value any
		require.NoError(t, decoder.Decode(&value))
		check(value)
	}
}

// FuzzPatterns parses each input twice: as a --limit pattern, and as a host name with ranges.
func FuzzPatterns(f *testing.F) {
	p, err := plan.Parse(services.Catalog(), "plan.yaml", []byte(inventory))
	require.NoError(f, err)
	for _, seed := range []string{
		"all:!ctl01", "ctl,compute:&east", "c?l*:!*3, none", "ctl[0:1]", "east[-1]", "cmp[!2].dc?", "~(?:ctl|cmp)0?[12],",
		"2001:db8::1,pod/a/b", "cmp[08:11].dc1", "r[a:e:2]-[9:10]", "[A:C]",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		var picked []int
		var expanded []string
		var err, rangeErr error
		fuzztest.Quickly(t, func() {
			picked, _, err = p.Select(pattern)
			expanded, rangeErr = hostrange.Expand(pattern)
		})
		require.Equal(t, err == nil, len(picked) > 0)
		if err == nil {
			require.IsIncreasing(t, picked)
			again, warnings, _ := p.Select(strings.ReplaceAll(names(p, picked), " ", ","))
			require.Equal(t, picked, again, "the names that it picked pick the same")
			require.Empty(t, warnings)

			parts := strings.Split(pattern, ",")
			slices.Reverse(parts)
			again, _, _ = p.Select(strings.Join(parts, " ,\r\n"))
			require.Equal(t, picked, again, "neither order nor space matters")
		}
		if plainPattern.MatchString(pattern) && len(pattern) < 500 && !strings.Contains(pattern, "2001:") {
			require.Equal(t, selectPlainly(p, pattern), picked, "%v", err)
		}

		if rangeErr == nil && len(expanded) > 1000 {
			require.LessOrEqual(t, len(expanded), hostrange.MaxNames)
		} else if want := expandPlainly(pattern); rangeErr == nil || (len(want) <= 1000 && len(pattern) < 500) {
			require.True(t, slices.Equal(want, expanded), "want %q, got %q and %v", want, expanded, rangeErr)
		}
	})
}

var plainPattern = regexp.MustCompile(`^[,: ]*([!&]?[\w.*?/]+([,: ]+|$))+$`)

// selectPlainly is a reference implementation of Select, for names, groups and wildcards only. It tests every target
// against every term.
func selectPlainly(p *plan.Plan, pattern string) (picked []int) {
	for i, target := range p.Targets {
		named, anyNamed, kept := false, false, true
		for _, term := range strings.FieldsFunc(pattern, func(r rune) bool { return strings.ContainsRune(",: ", r) }) {
			bare := strings.TrimLeft(term, "!&")
			glob := regexp.MustCompile("^" + strings.NewReplacer(".", `\.`, "*", ".*", "?", ".").Replace(bare) + "$")
			exists := bare == "all" || slices.ContainsFunc(p.Targets, func(t plan.Target) bool { return t.Name == bare })
			in := bare == "all" || glob.MatchString(target.Name)
			for group, members := range p.Groups {
				exists, in = exists || group == bare, in || (glob.MatchString(group) && slices.Contains(members, i))
			}
			switch term[0] {
			case '!':
				kept = kept && !in && (exists || strings.ContainsAny(bare, "*?"))
			case '&':
				kept = kept && in
			default:
				named, anyNamed = named || in, true
			}
		}
		if kept && (named || !anyNamed) {
			picked = append(picked, i)
		}
	}
	return picked
}

// expandPlainly is a reference implementation of hostrange.Expand. It returns nil for an invalid range, and stops after
// 1001 names.
func expandPlainly(name string) (names []string) {
	head, rest, opens := strings.Cut(name, "[")
	inside, tail, closes := strings.Cut(rest, "]")
	if !opens && !strings.Contains(name, "]") {
		return []string{name}
	}
	ends := append(strings.Split(inside, ":"), "1")
	if !closes || strings.Contains(head, "]") || len(ends) < 3 || len(ends) > 4 {
		return nil
	}
	number := func(text string) int {
		if n, err := strconv.ParseUint(text, 10, 32); err == nil && len(text) <= 9 {
			return int(n)
		}
		return -1
	}
	first, last, step, format := number(ends[0]), number(ends[1]), number(ends[2]), "%d"
	if both := ends[0] + ends[1]; len(ends[0]) == 1 && sameCase.MatchString(both) {
		first, last, format = int(both[0]), int(both[1]), "%c"
	} else if len(ends[0]) > 1 && ends[0][0] == '0' {
		if format = fmt.Sprintf("%%0%dd", len(ends[0])); len(ends[1]) != len(ends[0]) {
			return nil
		}
	}
	tails := expandPlainly(tail)
	for i := first; first >= 0 && step > 0 && i <= last && len(tails) > 0 && len(names) <= 1000; i += step {
		for _, tail := range tails {
			names = append(names, head+fmt.Sprintf(format, i)+tail)
		}
	}
	return names
}

var sameCase = regexp.MustCompile(`^([a-z]{2}|[A-Z]{2})$`)

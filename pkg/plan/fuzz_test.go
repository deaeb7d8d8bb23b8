package plan_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
	"github.com/muster-fleet/muster/internal/text/hostrange"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/plan"
)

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
	f.Fuzz(func(t *testing.T, text, override string) {
		read := func(text string, overrides ...string) (stored string, err error) {
			var p *plan.Plan
			fuzztest.Quickly(t, func() { p, err = plan.Parse(services.Catalog(), "plan.yaml", []byte(text), overrides...) })
			if err != nil {
				require.ErrorAs(t, err, new(*plan.Error))
				if len(overrides) == 0 || !strings.HasPrefix(err.Error(), "--set ") {
					fuzztest.NamesALine(t, err, "plan.yaml", text)
				}
				return "", err
			}
			if len(p.Targets) > 1000 {
				t.Skip("more targets take longer, and show no more")
			}
			checkSound(t, p)
			var again plan.Plan
			stored = asJSON(t, p)
			require.NoError(t, json.Unmarshal([]byte(stored), &again))
			require.JSONEq(t, stored, asJSON(t, again), "a run's log gives it back")
			return stored, nil
		}
		stored, err := read(text)
		saved, savedErr := read(fuzztest.AsWindowsSaves(text))
		require.Equal(t, stored, saved, "%v, but as Windows saves it: %v", err, savedErr)
		_, _ = read(text, override)
	})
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

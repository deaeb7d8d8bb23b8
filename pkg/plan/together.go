package plan

import (
	"net/netip"
	"slices"
	"strings"
)

// checkTogether sets Stage.Together. It refuses whatever would keep some of the stage's targets from starting with the
// others, since the worker would then wait for targets that are waiting for the worker.
func (p *parser) checkTogether(s *Stage, source stageSource) {
	key := source.action.TogetherIf
	if key == "" {
		return
	}
	for _, i := range s.Targets {
		if n := p.targets[i].params[[2]string{s.Name, key}]; n != nil {
			p.fail(n, "%s applies to all targets of stage %s, so set it in the stage's `with`", key, s.Name)
			return
		}
	}
	n := source.params[key]
	switch string(s.With[key]) {
	case "", "null", "false":
		return
	case "true":
		s.Together = true
	default:
		p.fail(n, "%s must be known before the run, so only a variable can stand in it", key)
		return
	}
	if s.Block != "" {
		p.fail(n, "%s cannot be used in a block, where no target waits for another; move stage %s out of block %s",
			key, s.Name, s.Block)
	}
	splits := map[string]int{
		"serial": len(s.Serial), "concurrency": len(s.Concurrency), "max_unavailable": len(s.MaxUnavailable),
		"retries": s.Retries,
	}
	for _, other := range sortedKeys(splits) {
		if splits[other] > 0 {
			p.fail(source.fields[other], "%s would split the targets of stage %s, which has %s: true; remove one of the two",
				other, s.Name, key)
		}
	}
	p.checkSameParams(s, source)
	if a, b := p.plan.sameHost(s); a != "" {
		p.fail(n, "%s and %s may be one host, so they take turns and cannot start together", a, b)
	}
}

func (p *parser) checkSameParams(s *Stage, source stageSource) {
	const rule = "with %s: true, all targets of stage %s share their parameters, so "
	key := source.action.TogetherIf
	// A path in `when` or `unless` has the same value for every target that starts.
	varies := func(path string) bool { return path != s.When && path != s.Unless && path != "run.id" }
	if i := slices.IndexFunc(s.Paths, varies); i >= 0 {
		p.fail(source.params[key], rule+"those cannot use %s", key, s.Name, s.Paths[i])
	}
	for _, i := range s.Targets {
		if t := &p.plan.Targets[i]; len(t.With[s.Name]) > 0 {
			p.fail(p.targets[i].node, rule+"%s cannot have its own", key, s.Name, t.Name)
			return
		}
	}
}

// sameHost returns two targets of a stage that lock each other out, such as cmp01 and cmp01.dc1.example, or "" twice.
func (p *Plan) sameHost(s *Stage) (a, b string) {
	ignored := map[int]bool{}
	mark(ignored, s.Ignored)
	short, full := map[string]string{}, map[string]string{}
	for _, i := range s.Targets {
		name := p.Targets[i].Name
		if _, err := netip.ParseAddr(name); err == nil || ignored[i] || strings.Contains(name, "/") {
			continue
		}
		host, domain, _ := strings.Cut(strings.ToLower(name), ".")
		isShort := domain == "" || domain == "maas"
		switch {
		case short[host] != "":
			return short[host], name
		case isShort && full[host] != "":
			return full[host], name
		case isShort:
			short[host] = name
		default:
			full[host] = name
		}
	}
	return "", ""
}

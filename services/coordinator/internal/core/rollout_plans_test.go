package core_test

import (
	"fmt"
	"strings"
)

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

// rolloutPlan writes a small plan that has one or two blocks, or a plain stage with max_unavailable.
func (d dice) rolloutPlan() string {
	var text strings.Builder
	hosts := 2 + d.IntN(7)
	if d.oneIn(10) {
		fmt.Fprintln(&text, "max_lost_percentage:", d.percent())
	}
	text.WriteString("targets:\n  hosts:\n")
	some := []string{"h0"}
	for i := range hosts {
		fmt.Fprintf(&text, "    - {name: h%d, labels: {rack: r%d, row: w%d}", i, d.IntN(3), d.IntN(2))
		if i > 0 && d.oneIn(5) {
			fmt.Fprintf(&text, ", parent: h%d", d.IntN(i))
		}
		text.WriteString("}\n")
		if i > 0 && !d.oneIn(3) {
			some = append(some, fmt.Sprint("h", i))
		}
	}
	d.Shuffle(len(some), func(i, j int) { some[i], some[j] = some[j], some[i] })
	fmt.Fprintf(&text, "  some: [%s]\nstages:\n", strings.Join(some, ", "))

	// B is a block, W a plain stage with max_unavailable, and p any plain stage.
	shape := d.pick("B", "B", "B", "pB", "pB", "Bp", "pBp", "BB", "pBB", "W", "pW", "WB", "BW")
	for i, kind := range shape {
		name := fmt.Sprint("s", i)
		keys := []string{"name: " + name, "targets: " + d.pick("hosts", "hosts", "hosts", "some")}
		if i > 0 && d.oneIn(5) {
			keys = append(keys, "after: "+d.pick("[]", "[s0]"))
		}
		if d.oneIn(8) {
			keys = append(keys, "ignore: h0")
		}
		if kind == 'W' || (kind == 'B' && !d.oneIn(5)) {
			keys = append(keys, "max_unavailable: "+d.windows("1", "2", "2", "3", `"34%"`, `"50%"`))
		}
		if kind != 'p' || d.oneIn(4) {
			keys = append(keys, d.pacing()...)
		}
		if kind == 'B' {
			keys = append(keys, d.blockParts(name)...)
		} else {
			keys = append(keys, d.actionKeys(name))
		}
		fmt.Fprintf(&text, "  - {%s}\n", strings.Join(keys, ",\n     "))
	}
	return text.String()
}

// windows writes a list of windows whose sizes come from the given ones. Racks and rows cross each other.
func (d dice) windows(sizes ...string) string {
	var list []string
	for _, per := range strings.Split(d.pick("", "", "rack", ",rack", ",rack", "rack,row", ",row,rack"), ",") {
		if per == "" {
			list = append(list, d.pick(sizes...))
		} else {
			list = append(list, fmt.Sprintf("{per: %s, max: %s}", per, d.pick("1", d.pick(sizes...))))
		}
	}
	return "[" + strings.Join(list, ", ") + "]"
}

// pacing writes the keys that decide when targets may start, and when the run stops.
func (d dice) pacing() (keys []string) {
	if d.oneIn(4) {
		keys = append(keys, "concurrency: "+d.windows("1", "2", "3"))
	}
	if d.oneIn(3) {
		keys = append(keys, "serial: "+d.pick("1", "2", "3", `[1, "100%"]`, `[1, "50%"]`, "[1, 2, 0]"))
		if d.oneIn(2) {
			keys = append(keys, "soak: 10m")
		}
	}
	if d.oneIn(6) {
		span := d.pick(`from: "23:30", until: "00:20"`, `from: "01:00", until: "02:00"`)
		keys = append(keys, "only_during: [{zone: UTC, "+span+"}]")
	}
	if d.oneIn(4) {
		keys = append(keys, "max_fail_percentage: "+string(d.percent()))
	}
	if d.oneIn(8) {
		keys = append(keys, "limits: "+d.pick("{per: rack, max_failures: 1}", "{min_succeeded: 2}", "{max_failures: 2}"))
	}
	if d.oneIn(10) {
		keys = append(keys, "barrier: true")
	}
	return keys
}

func (d dice) blockParts(block string) (keys []string) {
	sizes := []int{1 + d.IntN(3), d.IntN(2) * (1 + d.IntN(2)), d.IntN(3)}
	for i, part := range []string{"stages", "rollback", "always"} {
		var stages []string
		for j := range sizes[i] {
			name := fmt.Sprint(block, "-", part, j)
			stages = append(stages, fmt.Sprintf("{name: %s, %s}", name, d.actionKeys(name)))
		}
		if len(stages) > 0 {
			keys = append(keys, fmt.Sprintf("%s: [\n       %s]", part, strings.Join(stages, ",\n       ")))
		}
	}
	return keys
}

// actionKeys writes an action and its tries. An event.wait waits for an event that has the stage's name.
func (d dice) actionKeys(stage string) string {
	const change = "salt.state, with: {states: x}"
	action := d.pick(change, change, change, "port.wait, with: {port: 22}", "event.wait, with: {event: "+stage+"}")
	keys := []string{"action: " + action, "timeout: 1h"}
	if d.oneIn(5) {
		keys = append(keys, "retries: 1, retry_delay: "+d.pick("0", "1m"))
	}
	if d.oneIn(12) {
		keys = append(keys, "ignore_errors: true")
	}
	return strings.Join(keys, ", ")
}

package promql_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/services/port-prober/internal/promql"
)

func TestScanFindsWhatAQueryReads(t *testing.T) {
	type reads = promql.Reads
	for query, want := range map[string]reads{
		`1e-3 + time() > bool Inf`: {},
		`Up`:                       {Selectors: []string{"Up"}},
		`job:errors:rate5m { a = "}[5m]#" , b=~'\'' }`:     {Selectors: []string{`job:errors:rate5m{a="}[5m]#",b=~'\''}`}},
		"{job=`a\\`} # it's [1h]\r\n or vector(0)":         {Selectors: []string{"{job=`a\\`}"}},
		`SUM BY (rack) (a) / on(rack) group_left(x) b`:     {Selectors: []string{"a", "b"}},
		`sum(a) without (x) * ignoring(y) group_right b`:   {Selectors: []string{"a", "b"}},
		`label_replace(a, "b", "$1", "c", "(.*)")-b`:       {Selectors: []string{"a", "b"}},
		`rate(a[1h30m]) / rate(b{c="d"} [ 90 ]) and up`:    {Selectors: []string{"up"}, Range: 90 * time.Minute},
		`max_over_time(rate(a[5m])[1h:1m])`:                {Range: 5 * time.Minute, Subqueries: time.Hour},
		`min_over_time(max_over_time(a[2m:])[1m:])`:        {Selectors: []string{"a"}, Subqueries: 3 * time.Minute},
		`rate(a[1m]) / rate(a[1d] offset 1w)`:              {Range: time.Minute, Past: true},
		`a @ start() - b offset -5m - c @ 1.5e9 - d`:       {Selectors: []string{"d"}, Past: true},
		`avg_over_time((a + b)[1h:] offset 1d) < (c or d)`: {Selectors: []string{"c", "d"}, Past: true},
	} {
		got, err := promql.Scan(query)
		require.NoError(t, err, query)
		assert.Equal(t, want, got, query)
	}
}

func TestScanRefusesWhatItCannotFollow(t *testing.T) {
	for _, query := range []string{
		`sum(a`, `a)`, `a{b="c"`, `"a`, `a[5m`, `a[]`, `a[5 minutes]`, `a[5m*2]`, `a[99999y]`, `sum by (a`,
		strings.Repeat("(", 1<<20),
	} {
		_, err := promql.Scan(query)
		assert.Error(t, err, "%.40s", query)
	}
}

// Whatever surrounds a selector, Scan finds it, and finds nothing else.
func TestScanFindsEverySelectorOfARandomQuery(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 500 {
		var want []string
		var build func(depth int) string
		build = func(depth int) string {
			switch {
			case depth == 0:
				want = append(want, pick("up", "a:b", `order{on="by("}`, `{x!~'[)"]'}`))
				return want[len(want)-1]
			case random.IntN(2) == 0:
				return pick("(", "abs(", "sum by (up) (", "topk(3, ", "-(# (up\n") + build(depth-1) + ")"
			}
			return build(depth-1) + pick("-", " unless on(up) ", " > bool ", "*2e+3/", " OR ") + build(random.IntN(depth))
		}
		query := build(4)
		got, err := promql.Scan(query)
		require.NoError(t, err, query)
		require.Equal(t, promql.Reads{Selectors: want}, got, query)
	}
}

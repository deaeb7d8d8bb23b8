package plan_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/plan"
)

func TestPercentOf(t *testing.T) {
	for _, c := range []struct {
		text        string
		total, want int
	}{
		{"7", 100, 7}, {"29", 100, 29}, {"5.6", 125, 7}, {"58%", 50, 29}, // floating point gets these wrong
		{"33.3", 3, 0}, {"33.34", 3, 1}, {"0", 9, 0}, {"100.0", 9, 9}, {"50", 0, 0},
		{"010", 100, 10}, {".5", 200, 1}, {"5.", 100, 5}, {"25 %", 4, 1},
	} {
		assert.Equal(t, c.want, parse(t, "max_lost_percentage: "+c.text+"\n"+withTargets("a")).MaxLost.Of(c.total), c)
	}
	assert.Equal(t, 9, parse(t, withTargets("a")).MaxLost.Of(9), "unset")
}

func TestPercentOfIsTheMostThatDoesNotExceedIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		digits := 1 + random.IntN(15)
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(digits)), nil).Int64()
		scaled, total := random.Int64N(100*scale+1), random.Int64N(10<<random.IntN(18))
		p := plan.Percent(fmt.Sprintf("%d.%0*d", scaled/scale, digits, scaled%scale))
		exceeds := func(failed int) bool {
			left := new(big.Int).Mul(big.NewInt(int64(failed)), big.NewInt(100*scale))
			return left.Cmp(new(big.Int).Mul(big.NewInt(scaled), big.NewInt(total))) > 0
		}
		most := p.Of(int(total))
		require.True(t, !exceeds(most) && exceeds(most+1), "%s%% of %d is not %d", p, total, most)
	}
}

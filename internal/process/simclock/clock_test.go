package simclock

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"
)

func fired(c <-chan time.Time) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestTimersBehaveAsClockworksDo(t *testing.T) {
	dice, theirs := rand.New(rand.NewPCG(1, 1)), clockwork.NewFakeClock()
	ours := &Clock{now: theirs.Now()}
	pairs := [][2]clockwork.Timer{{ours.NewTimer(0), theirs.NewTimer(0)}}
	tickers := [2]clockwork.Ticker{ours.NewTicker(3 * time.Second), theirs.NewTicker(3 * time.Second)}
	for range 2000 {
		d, pair := time.Duration(dice.IntN(20))*time.Second, pairs[dice.IntN(len(pairs))]
		switch dice.IntN(4) {
		case 0:
			pairs = append(pairs, [2]clockwork.Timer{ours.NewTimer(d), theirs.NewTimer(d)})
		case 1:
			require.Equal(t, pair[1].Stop(), pair[0].Stop())
		case 2:
			require.Equal(t, pair[1].Reset(d), pair[0].Reset(d))
		default:
			ours.Advance(time.Second)
			theirs.Advance(time.Second)
		}
		require.Equal(t, fired(tickers[1].Chan()), fired(tickers[0].Chan()))
		for _, pair := range pairs {
			require.True(t, fired(pair[1].Chan()) == fired(pair[0].Chan()))
		}
	}
}

package maas

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// zoneServes is for how long one script's start is taken to show the time zone, which changes with the seasons.
const zoneServes = time.Hour

// zone is the region's time zone, as the latest script that was seen shows it.
type zone struct {
	mu    sync.Mutex
	at    time.Time     // when that script started, by MAAS's clock
	ahead time.Duration // of UTC
	until time.Time     // by our clock
}

// timeZone returns how far the times in MAAS's log are ahead of UTC. No call tells that, but a script's start is given
// both as such a time and in Unix seconds. While no script has been seen, the answer is 0.
func (c *Client) timeZone(ctx context.Context, systemID string) (time.Duration, error) {
	z := &c.zone
	z.mu.Lock()
	ahead, known := z.ahead, time.Now().Before(z.until)
	z.mu.Unlock()
	if known {
		return ahead, nil
	}
	var sets []struct {
		Results []struct {
			Local string `json:"started"`
			Unix  any    `json:"starttime"` // empty text until the script starts
		} `json:"results"`
	}
	header, err := c.inTurn(ctx, request{path: nodePath(systemID) + "results/"}, &sets)
	if err != nil && !refused(err) {
		return 0, err
	}
	now, _ := http.ParseTime(header.Get("Date"))
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, set := range sets {
		for _, script := range set.Results {
			seconds, _ := script.Unix.(float64)
			local, err := time.Parse(time.RFC1123Z, script.Local) // which claims to be in UTC
			if at := time.Unix(int64(seconds), 0); err == nil && seconds > 0 && at.After(z.at) {
				z.at, z.ahead = at, local.Sub(at).Round(time.Minute)
				z.until = time.Now().Add(zoneServes - max(now.Sub(at), 0))
			}
		}
	}
	return z.ahead, nil
}

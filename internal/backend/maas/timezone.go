package maas

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// zoneTTL limits how long a cached UTC offset is trusted, because daylight saving time can change the offset. The
// offset is derived from a script's start time (see logUTCOffset), and zoneTTL counts from that time.
const zoneTTL = time.Hour

// zoneCache caches the UTC offset of MAAS's region controller. logUTCOffset derives the offset from the start time of
// the newest MAAS script that it has seen.
type zoneCache struct {
	mu          sync.Mutex
	scriptStart time.Time // when that script started, by MAAS's clock
	offset      time.Duration
	expires     time.Time // by our clock
}

// logUTCOffset returns the UTC offset of the times in MAAS's event log. No API call gives the offset. But MAAS reports
// the start of each script both in local time and in Unix seconds, and the difference is the offset. logUTCOffset
// returns 0 until it has found a script with a start time.
func (c *Client) logUTCOffset(ctx context.Context, systemID string) (time.Duration, error) {
	z := &c.zone
	z.mu.Lock()
	offset, known := z.offset, time.Now().Before(z.expires)
	z.mu.Unlock()
	if known {
		return offset, nil
	}
	var sets []struct {
		Results []struct {
			Local string `json:"started"`
			Unix  any    `json:"starttime"` // "" until the script starts
		} `json:"results"`
	}
	header, err := c.sendThrottled(ctx, request{path: nodePath(systemID) + "results/"}, &sets)
	if err != nil && !refused(err) {
		return 0, err
	}
	now, _ := http.ParseTime(header.Get("Date"))
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, set := range sets {
		for _, script := range set.Results {
			seconds, _ := script.Unix.(float64)
			local, err := time.Parse(time.RFC1123Z, script.Local) // local time, although MAAS labels it as UTC
			at := time.Unix(int64(seconds), 0)
			if err == nil && seconds > 0 && at.After(z.scriptStart) {
				z.scriptStart, z.offset = at, local.Sub(at).Round(time.Minute)
				z.expires = time.Now().Add(zoneTTL - max(now.Sub(at), 0))
			}
		}
	}
	return z.offset, nil
}

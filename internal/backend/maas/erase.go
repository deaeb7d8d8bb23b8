package maas

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
)

// Erasure says how disks are erased.
type Erasure struct{ Quick, Secure bool }

// DefaultErasure returns the erase method in MAAS's settings. forced is true if MAAS always uses this method, and
// ignores the method in a release request. MAAS 3.5 and later do so if they are set to erase on every release.
func (c *Client) DefaultErasure(ctx context.Context) (how Erasure, forced bool, err error) {
	for name, on := range map[string]*bool{
		"disk_erase_with_quick_erase": &how.Quick, "disk_erase_with_secure_erase": &how.Secure,
		"enable_disk_erasing_on_release": &forced,
	} {
		query := url.Values{"op": {"get_config"}, "name": {name}}
		if _, err := c.sendThrottled(ctx, request{path: "maas/", query: query}, on); err != nil {
			return how, false, err
		}
	}
	if !forced {
		return how, false, nil
	}
	version, err := c.version(ctx)
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // a version that does not parse is treated as recent
	before35 := major == 2 || major == 3 && minor < 5
	return how, !before35, err
}

// Erase erases a machine's disks and then releases the machine. It always sends both options, because MAAS 3.5 and
// later treat a missing option as false.
func (c *Client) Erase(ctx context.Context, systemID string, how Erasure) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("release"), form: url.Values{
		"erase": {"true"}, "quick_erase": {strconv.FormatBool(how.Quick)}, "secure_erase": {strconv.FormatBool(how.Secure)},
	}})
}

package maas

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
)

// Erasure says how disks are erased.
type Erasure struct{ Quick, Secure bool }

// DefaultErasure returns how MAAS's settings have disks erased. They overrule what a release asks for if MAAS is set to
// erase on every release, and is 3.5 or later.
func (c *Client) DefaultErasure(ctx context.Context) (how Erasure, overrules bool, err error) {
	for name, on := range map[string]*bool{
		"disk_erase_with_quick_erase": &how.Quick, "disk_erase_with_secure_erase": &how.Secure,
		"enable_disk_erasing_on_release": &overrules,
	} {
		query := url.Values{"op": {"get_config"}, "name": {name}}
		if _, err := c.inTurn(ctx, request{path: "maas/", query: query}, on); err != nil {
			return how, false, err
		}
	}
	if !overrules {
		return how, false, nil
	}
	version, err := c.version(ctx)
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // a version that does not parse counts as a late one
	return how, major != 2 && (major != 3 || minor >= 5), err
}

// Erase is Release that erases the disks first. From 3.5 on MAAS takes what is left out as false, so all is sent.
func (c *Client) Erase(ctx context.Context, systemID string, how Erasure) error {
	return c.write(ctx, request{path: machinePath(systemID), query: op("release"), form: url.Values{
		"erase": {"true"}, "quick_erase": {strconv.FormatBool(how.Quick)}, "secure_erase": {strconv.FormatBool(how.Secure)},
	}})
}

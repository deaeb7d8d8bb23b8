package maas

import (
	"context"
	"net/url"
	"slices"
)

// PerQuery is how many values one query is given. That keeps its URL short, and its answer within about a second.
const PerQuery = 25

// Selection picks the machines that are in any of the zones, in any of the pools, and have all the tags.
// What is empty does not narrow it.
type Selection struct{ Zones, Pools, Tags []string }

// Machines lists a selection, which can be slow: MAAS has no paging. It refuses a zone, pool or tag that it lacks.
func (c *Client) Machines(ctx context.Context, s Selection) ([]Machine, error) {
	var machines []Machine
	query := url.Values{"zone": s.Zones, "pool": s.Pools, "tags": s.Tags}
	_, err := c.send(ctx, request{path: "machines/", query: query, limit: listLimit}, &machines)
	return machines, err
}

// MachinesNamed returns those of the machines that exist. The names are short ones, in MAAS's letter case.
func (c *Client) MachinesNamed(ctx context.Context, hostnames ...string) ([]Machine, error) {
	return machinesBy(ctx, c.send, url.Values{}, "hostname", hostnames)
}

// MachinesByID returns those of the machines that exist.
func (c *Client) MachinesByID(ctx context.Context, systemIDs ...string) ([]Machine, error) {
	return machinesBy(ctx, c.send, url.Values{}, "id", systemIDs)
}

// MachinesNoLonger returns those of the machines that have left a known status. The others cost MAAS next to nothing.
// A MAAS before 3.3 refuses the query.
func (c *Client) MachinesNoLonger(ctx context.Context, status Status, systemIDs ...string) ([]Machine, error) {
	return machinesBy(ctx, c.send, url.Values{"not_status": {status.Label()}}, "id", systemIDs)
}

// MachinesWithMAC returns the machines that have any of the addresses, which are in lower case with colons.
func (c *Client) MachinesWithMAC(ctx context.Context, macs ...string) ([]Machine, error) {
	return machinesBy(ctx, c.inTurn, url.Values{}, "mac_address", macs)
}

// machinesBy sends nothing for no values, which MAAS would take as no filter.
func machinesBy(ctx context.Context, send sender, query url.Values, key string, values []string) ([]Machine, error) {
	var all []Machine
	for query[key] = range slices.Chunk(values, PerQuery) {
		var machines []Machine
		if _, err := send(ctx, request{path: "machines/", query: query}, &machines); err != nil {
			return nil, err
		}
		all = append(all, machines...)
	}
	return all, nil
}

// Domains lists MAAS's DNS domains.
func (c *Client) Domains(ctx context.Context) ([]Domain, error) {
	var domains []Domain
	_, err := c.send(ctx, request{path: "domains/"}, &domains)
	return domains, err
}

package maas

import (
	"context"
	"net/url"
	"slices"
)

// MaxPerQuery is the largest number of machines to name in one query. It keeps the URL short, and the response time at
// about a second.
const MaxPerQuery = 25

// Selection picks the machines that are in any of the zones, are in any of the pools, and have all of the tags. An
// empty field matches every machine.
type Selection struct{ Zones, Pools, Tags []string }

// Machines lists the selected machines. This can be slow, because MAAS has no paging. MAAS returns an error for a zone,
// pool or tag that does not exist.
func (c *Client) Machines(ctx context.Context, s Selection) ([]Machine, error) {
	var machines []Machine
	query := url.Values{"zone": s.Zones, "pool": s.Pools, "tags": s.Tags}
	_, err := c.send(ctx, request{path: "machines/", query: query, timeout: listTimeout}, &machines)
	return machines, err
}

// MachinesNamed returns the machines with the given short names, and skips names that do not exist. The match is
// case-sensitive.
func (c *Client) MachinesNamed(ctx context.Context, hostnames ...string) ([]Machine, error) {
	return machinesBy(ctx, c.send, url.Values{}, "hostname", hostnames)
}

// MachinesByID returns the machines with the given system IDs, and skips IDs that do not exist.
func (c *Client) MachinesByID(ctx context.Context, systemIDs ...string) ([]Machine, error) {
	return machinesBy(ctx, c.send, url.Values{}, "id", systemIDs)
}

// MachinesNotInStatus is like MachinesByID, but leaves out the machines that are in the given status. A machine that is
// left out costs MAAS almost no time. status.Known() must be true. MAAS versions before 3.3 refuse this query.
func (c *Client) MachinesNotInStatus(ctx context.Context, status Status, systemIDs ...string) ([]Machine, error) {
	return machinesBy(ctx, c.send, url.Values{"not_status": {status.Label()}}, "id", systemIDs)
}

// MachinesWithMAC returns the machines that have any of the MAC addresses. Give the addresses in lower case, with
// colons.
func (c *Client) MachinesWithMAC(ctx context.Context, macs ...string) ([]Machine, error) {
	return machinesBy(ctx, c.sendThrottled, url.Values{}, "mac_address", macs)
}

// machinesBy lists the machines that match a filter: key names the field, and the field must have one of the values. If
// there are no values, machinesBy sends no request, because MAAS would return every machine.
func machinesBy(ctx context.Context, send sender, query url.Values, key string, values []string) ([]Machine, error) {
	var all []Machine
	for chunk := range slices.Chunk(values, MaxPerQuery) {
		query[key] = chunk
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

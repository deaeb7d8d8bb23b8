package modelplan

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"

	"github.com/muster-fleet/muster/internal/model/modeltext"
)

const maxRepeat = 100_000

// instance is one of the nodes that an entry of reclass:storage:node declares.
type instance struct {
	name   string
	params map[string]any
}

// instances returns the nodes that an entry of reclass:storage:node declares. That is one node, or several numbered
// nodes if the entry has a `repeat` key.
func instances(entry key) []instance {
	name, repeat, shared := entry.at("name").text(), entry.at("repeat"), map[string]any{}
	for _, param := range entry.at("params").entries() {
		shared[param.name()] = param.value
	}
	if !repeat.exists() {
		return []instance{{name, shared}}
	}
	count := repeat.at("count").required().number(0)
	if count > maxRepeat {
		repeat.at("count").fail("may be at most %d", maxRepeat)
		return nil
	}
	pools := readPools(repeat, count)
	all := make([]instance, count)
	for i := range all {
		all[i] = instance{numbered(name, repeat, i), maps.Clone(shared)}
		for _, param := range repeat.at("params").entries() {
			value := param.at("value").value
			if text, ok := value.(string); ok {
				text = numbered(text, param, i)
				for pool, addresses := range pools {
					text = strings.ReplaceAll(text, "<<"+pool+">>", addresses[i].String())
				}
				value = text
				if param.at("interpolate").flag(false) {
					value = modeltext.Reference("_param:" + text)
				}
			}
			all[i].params[param.name()] = value
		}
	}
	return all
}

// numbered replaces <<count>> in text with the number of the node at index. settings gives the first number (start) and
// the width to pad it to (digits).
func numbered(text string, settings key, index int) string {
	const maxDigits = 64
	number := fmt.Sprintf("%0*d", min(settings.at("digits").number(1), maxDigits), settings.at("start").number(1)+index)
	return strings.ReplaceAll(text, "<<count>>", number)
}

// readPools returns at least count addresses for each entry of a repeat's ip_ranges and network_ranges, by the entry's
// name. An entry with too few addresses is an error.
func readPools(repeat key, count int) map[string][]netip.Addr {
	pools := map[string][]netip.Addr{}
	read := func(kind string, expand func(from, to string, count int) ([]netip.Addr, error)) {
		for _, pool := range repeat.at(kind).entries() {
			var addresses []netip.Addr
			var err error
			for span := range strings.SplitSeq(pool.text(), ",") {
				from, to, _ := strings.Cut(span, "-")
				more, spanErr := expand(strings.TrimSpace(from), strings.TrimSpace(to), count)
				addresses = append(addresses, more...)
				err = errors.Join(err, spanErr)
			}
			switch {
			case err != nil:
				pool.fail("%v", err)
			case len(addresses) < count:
				pool.fail("has %d addresses for %d nodes", len(addresses), count)
			default:
				pools[pool.name()] = addresses
			}
		}
	}
	read("ip_ranges", addressRange)
	read("network_ranges", firstHosts)
	return pools
}

// addressRange returns up to count addresses from the inclusive range from-to.
func addressRange(from, to string, count int) (all []netip.Addr, err error) {
	address, _ := netip.ParseAddr(from)
	last, _ := netip.ParseAddr(to)
	if !address.IsValid() || address.BitLen() != last.BitLen() {
		return nil, errors.New("needs a range such as 192.0.2.10-192.0.2.50")
	}
	for ; len(all) < count && address.IsValid() && !last.Less(address); address = address.Next() {
		all = append(all, address)
	}
	return all, nil
}

// firstHosts returns the first host address of each subnet in the inclusive range from-to, for up to count subnets.
func firstHosts(from, to string, count int) (all []netip.Addr, err error) {
	subnet, _ := netip.ParsePrefix(from)
	last, _ := netip.ParsePrefix(to)
	if !subnet.IsValid() || subnet.Bits() != last.Bits() || subnet.Addr().BitLen() != last.Addr().BitLen() {
		return nil, errors.New("needs a range such as 10.0.1.0/24-10.0.50.0/24")
	}
	for start := subnet.Masked().Addr(); len(all) < count && start.IsValid() && !last.Addr().Less(start); {
		all = append(all, start.Next())
		// Setting all host bits gives the subnet's last address. The next subnet starts right after it.
		end := start.AsSlice()
		for bit := subnet.Bits(); bit < start.BitLen(); bit++ {
			end[bit/8] |= 0x80 >> (bit % 8)
		}
		start, _ = netip.AddrFromSlice(end)
		start = start.Next()
	}
	return all, nil
}

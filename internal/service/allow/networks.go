package allow

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

func networkRule(entry string) (rule, error) {
	network, err := netip.ParsePrefix(entry)
	if address, addressErr := netip.ParseAddr(entry); addressErr == nil {
		network, err = address.Prefix(address.BitLen())
	}
	if err != nil || network.Addr().Is4In6() {
		return nil, fmt.Errorf("%.80q is neither a network such as 192.0.2.0/24 nor an IP address", entry)
	}
	return func(name string) bool {
		address, err := netip.ParseAddr(name)
		return err == nil && network.Contains(address.Unmap().WithZone(""))
	}, nil
}

// Dial returns a dial function that connects only to IP addresses that check allows under Networks. It checks the
// address just before the socket connects. So a DNS name cannot resolve to an allowed address for the check, and to
// another address for the connection.
func Dial(check func(kind, name string) error) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		var allowed atomic.Pointer[string]
		dialer := net.Dialer{Resolver: descriptors.Resolver(), Control: func(_, resolved string, _ syscall.RawConn) error {
			host, _, _ := net.SplitHostPort(resolved) // after an error host is empty, which no list allows
			err := check(Networks, host)
			if err == nil {
				allowed.CompareAndSwap(nil, &resolved)
			}
			return err
		}}
		conn, err := dialer.DialContext(ctx, network, address)
		// If a name has several addresses, the dialer returns only the first address's error. If that address was refused but
		// another was allowed, dial the allowed address to get its result.
		if other := allowed.Load(); other != nil && errors.Is(err, ErrRefused) {
			return dialer.DialContext(ctx, network, *other)
		}
		return conn, err
	}
}

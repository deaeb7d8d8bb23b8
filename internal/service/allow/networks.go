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
	if address, notAddress := netip.ParseAddr(entry); notAddress == nil {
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

// Dial returns a dial function that sends no packet to an address which check refuses as one of Networks. It asks about
// the address that a socket is about to connect to, so a name cannot pass as one host and then lead to another.
func Dial(check func(kind, name string) error) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		var allowed atomic.Pointer[string]
		dialer := net.Dialer{Resolver: descriptors.Resolver(), Control: func(_, resolved string, _ syscall.RawConn) error {
			host, _, _ := net.SplitHostPort(resolved) // no host is in no list
			err := check(Networks, host)
			if err == nil {
				allowed.CompareAndSwap(nil, &resolved)
			}
			return err
		}}
		conn, err := dialer.DialContext(ctx, network, address)
		// Of a name's addresses the dialer reports only the first. If another is allowed, its fate is the answer.
		if other := allowed.Load(); other != nil && errors.Is(err, ErrRefused) {
			return dialer.DialContext(ctx, network, *other)
		}
		return conn, err
	}
}

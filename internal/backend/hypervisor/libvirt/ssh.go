package libvirt

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"github.com/muster-fleet/muster/internal/backend/sshclient"
)

// dialSSH connects to libvirtd's socket through SSH. go-libvirt's own dialer is not used, because it ignores the SSH
// configuration, never closes its connection, and waits forever for a frozen server.
func (e endpoint) dialSSH(ctx context.Context) (net.Conn, error) {
	port, _ := strconv.Atoi(e.Port()) // no port gives 0
	to := sshclient.Destination{
		Name: e.Hostname(), User: e.User.Username(), Port: port,
		IdentityFile: e.Query().Get("keyfile"), KnownHosts: e.Query().Get("known_hosts"),
	}
	if e.name != "" {
		to.Name, to.Address = e.name, e.Hostname()
	}
	conn, err := e.ssh.Dial(ctx, to)
	if err != nil {
		return nil, err
	}
	socket, err := e.dialSocket(ctx, conn.DialContext)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("open libvirt's socket through SSH: %w", err)
	}
	return tunnel{Conn: socket, closeOuter: conn.Close}, nil
}

package embedded

import (
	"fmt"

	"github.com/muster-fleet/muster/internal/service/outside"
)

// child is an outside worker (a program in the setting `workers`) that runs as a child process. The field launch lacks
// the server's URL and certificate, which runChild fills in.
type child struct {
	program string
	launch  outside.Launch
}

// IsChild reports whether the service runs as a child process. Such a service can connect only if the Host listens on a
// port.
func (s Service) IsChild() bool { return s.child != nil }

// runChild runs the service's program until the host closes. The program connects as the worker's own NATS user.
func (h *Host) runChild(s Service) {
	user, _ := SplitWorkerName(s.Name)
	launch := s.child.launch
	launch.Server, launch.Holder, launch.LogLevel = h.broker.URL(user), leaseHolder, h.log.GetLevel()
	err := h.pinCertificate(user, &launch)
	if err == nil {
		err = outside.Run(h.ctx, s.child.program, launch, h.log)
	}
	if err != nil {
		h.fail(h.rootCause(fmt.Errorf("%s: %w", s.Name, err)))
	}
}

// pinCertificate tells the child process which certificate to trust, if the server uses TLS.
func (h *Host) pinCertificate(user string, launch *outside.Launch) error {
	if h.store == "" { // an in-memory host never uses TLS
		return nil
	}
	_, cert, err := h.store.endpoint(user)
	if cert != nil {
		launch.Certificate, launch.ServerName = cert.Raw, cert.name
	}
	return err
}

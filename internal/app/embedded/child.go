package embedded

import (
	"fmt"

	"github.com/muster-fleet/muster/internal/service/outside"
)

// child is an outside worker that runs as a child process. The host adds to the launch how to reach NATS.
type child struct {
	program string
	launch  outside.Launch
}

// IsChild tells whether the service is a separate process, which needs a host that listens on a port.
func (s Service) IsChild() bool { return s.child != nil }

// runChild runs the service's program under the worker's own NATS user, until the host closes.
func (h *Host) runChild(s Service) {
	user, _ := Split(s.Name)
	launch := s.child.launch
	launch.Server, launch.Holder, launch.LogLevel = h.broker.URL(user), holder, h.log.GetLevel()
	err := h.pinCertificate(user, &launch)
	if err == nil {
		err = outside.Run(h.ctx, s.child.program, launch, h.log)
	}
	if err != nil {
		h.fail(h.explain(fmt.Errorf("%s: %w", s.Name, err)))
	}
}

func (h *Host) pinCertificate(user string, launch *outside.Launch) error {
	if h.store == "" { // such a host never uses TLS
		return nil
	}
	_, leaf, err := h.store.locate(user)
	if leaf != nil {
		launch.Certificate, launch.ServerName = leaf.Raw, leaf.name
	}
	return err
}

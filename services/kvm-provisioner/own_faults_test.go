package kvmprovisioner_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/process/descriptors"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

type countedConn struct {
	hypervisor.Conn
	closed func()
}

func (c countedConn) Close() {
	c.closed()
	c.Conn.Close()
}

func TestMoreHypervisorsThanDescriptors(t *testing.T) {
	t.Cleanup(descriptors.Pretend(32)) // 8 descriptors for hypervisor connections, and 4 for image downloads
	s := newSite(t)
	var open atomic.Int32
	s.cfg.Dial = func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		conn, err := s.Dial(ctx, host)
		assert.LessOrEqual(t, open.Add(1), int32(12))
		return &countedConn{conn, sync.OnceFunc(func() { open.Add(-1) })}, err
	}
	var tries []*bustest.Opened
	for i := range 16 {
		s.cfg.Hypervisors = append(s.cfg.Hypervisors, fmt.Sprint("kvm", i))
	}
	s.serve()
	for i, parent := range s.cfg.Hypervisors {
		try := vm(fmt.Sprint("vm", i), with{"image": imageURL})
		try.Parent, try.Timeout = parent, 3*time.Minute
		tries = append(tries, s.Open(try))
	}
	for i, try := range tries {
		result := try.Result()
		assert.Equal(t, api.Succeeded, result.Status, result.Message)
		assert.Equal(t, once, s.Counts()[fmt.Sprint("vm", i)])
	}
}

type panickingServer struct{}

func (panickingServer) RoundTrip(*http.Request) (*http.Response, error) { panic("in a fetch") }

func TestAPanicInSharedWorkFailsOnlyTheTriesThatNeedIt(t *testing.T) {
	s := newSite(t)
	s.cfg.Worker.Log, s.cfg.HTTPClient = zerolog.Nop(), &http.Client{Transport: panickingServer{}}
	s.cfg.Hypervisors = []string{"kvm02"}
	s.cfg.Dial = func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		if host.Name == "kvm02" {
			panic("in a dial")
		}
		return s.Dial(ctx, host)
	}
	s.serve()
	elsewhere := vm("a", nil)
	elsewhere.Parent = "kvm02"
	s.fails(elsewhere, api.ReasonWorkerFault, "panic: in a dial")
	s.fails(vm("b", with{"image": imageURL}), api.ReasonWorkerFault, "panic: in a fetch")
	s.succeeds(vm("c", nil))
}

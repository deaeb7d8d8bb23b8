package kvmprovisioner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

var errCut = errors.New("cut off")

// interceptor wraps each write that the service makes to a hypervisor. An upload counts as two writes. The first
// uploads half of the content, and the second uploads all of the content.
type interceptor func(conn hypervisor.Conn, call string, write func() error) error

func intercept(dial hypervisor.Dialer, around interceptor) hypervisor.Dialer {
	return func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
		conn, err := dial(ctx, host)
		return &intercepted{conn, around}, err
	}
}

type intercepted struct {
	hypervisor.Conn
	around interceptor
}

func (c *intercepted) Define(ctx context.Context, d hypervisor.Domain) error {
	return c.around(c.Conn, "Define", func() error { return c.Conn.Define(ctx, d) })
}

func (c *intercepted) SetAutostart(ctx context.Context, name string, on bool) error {
	return c.around(c.Conn, "Autostart", func() error { return c.Conn.SetAutostart(ctx, name, on) })
}

func (c *intercepted) Stop(ctx context.Context, name string) error {
	return c.around(c.Conn, "Stop", func() error { return c.Conn.Stop(ctx, name) })
}

func (c *intercepted) Shutdown(ctx context.Context, name string) error {
	return c.around(c.Conn, "Shutdown", func() error { return c.Conn.Shutdown(ctx, name) })
}

func (c *intercepted) Resize(ctx context.Context, name string, size hypervisor.Size) error {
	return c.around(c.Conn, "Resize", func() error { return c.Conn.Resize(ctx, name, size) })
}

func (c *intercepted) GrowVolume(ctx context.Context, pool, name string, capacity uint64) error {
	return c.around(c.Conn, "GrowVolume", func() error { return c.Conn.GrowVolume(ctx, pool, name, capacity) })
}

func (c *intercepted) Undefine(ctx context.Context, name string) error {
	return c.around(c.Conn, "Undefine", func() error { return c.Conn.Undefine(ctx, name) })
}

func (c *intercepted) DeleteVolume(ctx context.Context, pool, name string) error {
	return c.around(c.Conn, "DeleteVolume", func() error { return c.Conn.DeleteVolume(ctx, pool, name) })
}

func (c *intercepted) Start(ctx context.Context, name string) error {
	return c.around(c.Conn, "Start", func() error { return c.Conn.Start(ctx, name) })
}

func (c *intercepted) CreateVolume(ctx context.Context, pool string, v hypervisor.Volume) (path string, err error) {
	err = c.around(c.Conn, "CreateVolume", func() error {
		path, err = c.Conn.CreateVolume(ctx, pool, v)
		return err
	})
	return path, err
}

func (c *intercepted) Upload(ctx context.Context, pool, name string, content io.Reader) error {
	whole, err := io.ReadAll(content)
	for _, part := range [][]byte{whole[:len(whole)/2], whole} {
		if err == nil {
			err = c.around(c.Conn, "Upload", func() error { return c.Conn.Upload(ctx, pool, name, bytes.NewReader(part)) })
		}
	}
	return err
}

// assertWhole checks that the try's VM on kvm01 is complete. For comparison, it creates the same VM on kvm02.
func (s *site) assertWhole(try bustest.Try) {
	name := try.Target
	assert.Equal(s.t, once, s.Counts()[name])
	try.Parent = "kvm02"
	s.succeeds(try)
	base := s.volumes()["muster."+name+".system.qcow2"].Backing
	assert.Equal(s.t, virtsim.Image(), s.Uploaded("kvm01", base))
	seed := "muster." + name + ".cloud-init.iso"
	assert.True(s.t, bytes.Equal(s.Uploaded("kvm02", seed), s.Uploaded("kvm01", seed)), "the cloud-init disk is whole")
	_, status, err := s.connect().Domain(s.t.Context(), name)
	require.NoError(s.t, err)
	assert.Equal(s.t, hypervisor.Status{State: hypervisor.Running, Autostart: true}, status)
}

// outlive runs a try, and kills the worker after the given number of writes. It then starts a new worker, and returns the
// try's result, which must be a success.
func (s *site) outlive(try bustest.Try, writes int32) api.Result {
	var done atomic.Int32
	died := make(chan struct{})
	s.cfg.Dial = intercept(s.Dial, func(conn hypervisor.Conn, _ string, write func() error) error {
		if done.Load() >= writes {
			return errCut
		}
		if err := write(); err != nil || done.Add(1) < writes {
			return err
		}
		conn.Close()
		close(died)
		return errCut
	})
	stop := s.serve()
	opened := s.Open(try)
	<-died
	stop()
	s.cfg.Dial = s.Dial
	s.serve()
	result := opened.Result()
	require.Equal(s.t, api.Succeeded, result.Status, result.Message)
	return result
}

func TestAWorkerDiesAfterEachWrite(t *testing.T) {
	const writes = 15 // 4 for the image, 2 for the disk, 3 for cloud-init and 6 for the domain
	for before := range int32(writes) {
		t.Run(fmt.Sprint(before+1), func(t *testing.T) {
			s := newSite(t)
			try := vm("ctl01", with{"image": imageURL})
			s.outlive(try, before+1)
			s.assertWhole(try)
			assert.Len(t, s.volumes(), 6, "no part of an upload is left")
		})
	}
}

func TestAWorkerDiesWhileItSeedsAKey(t *testing.T) {
	// The worker dies after it has created the empty cloud-init disk, uploaded half of it, or defined the domain.
	for _, writes := range []int32{3, 4, 7} {
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			s := newSite(t)
			result := s.outlive(vm("ctl01", with{"minion": with{}}), writes)
			assert.Equal(t, s.seededFingerprint("ctl01"), result.Outputs["fingerprint"])
			assert.Len(t, s.volumes(), 4)
		})
	}
}

func TestAWorkerDiesAfterEachRemoval(t *testing.T) {
	const writes = 6 // 3 for the domain, and 3 volumes
	for before := range int32(writes) {
		t.Run(fmt.Sprint(before+1), func(t *testing.T) {
			s := newSite(t)
			stop := s.serve()
			s.succeeds(vm("ctl01", with{"cloud_init": with{}}))
			stop()
			s.outlive(removal("ctl01", nil), before+1)
			assert.Empty(t, s.volumes())
			s.succeeds(waitFor("ctl01", "absent"))
		})
	}
}

func TestAFlakyConnectionMakesNothingTwice(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSite(t)
			var mu sync.Mutex
			dice := rand.New(rand.NewPCG(seed, 0))
			s.cfg.Dial = intercept(s.Dial, func(conn hypervisor.Conn, _ string, write func() error) error {
				mu.Lock()
				roll := dice.IntN(12)
				mu.Unlock()
				if roll > 1 {
					return write()
				}
				if roll == 1 {
					_ = write() // the write takes effect, but its response is lost
				}
				conn.Close()
				return errCut
			})
			s.serve()
			tries := map[*bustest.Opened]bustest.Try{}
			for i := range 6 {
				try := vm(fmt.Sprint("vm", i), with{"image": imageURL})
				tries[s.Open(try)] = try
			}
			for opened, try := range tries {
				result := opened.Result()
				require.Equal(t, api.Succeeded, result.Status, result.Message)
				s.assertWhole(try)
			}
		})
	}
}

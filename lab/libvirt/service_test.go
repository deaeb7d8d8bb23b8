package libvirt_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/bustest"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

const (
	patience = 2 * time.Minute
	poll     = 100 * time.Millisecond
)

var once = virtlab.Count{Defined: 1, Started: 1}

type site struct {
	*bustest.Bus
	*virtlab.Lab
}

func start(t *testing.T) site {
	s := site{bustest.Start(t), virtlab.Start(t)}
	s.Clock = clockwork.NewRealClock()
	return s
}

func (s site) serve() (stop func()) {
	cfg := kvmprovisioner.Config{Worker: s.Worker(), URI: s.URI, Pool: s.Pool}
	return s.Go(func(ctx context.Context) error { return kvmprovisioner.Run(ctx, cfg) })
}

func vm(name string, with map[string]any) bustest.Try {
	return bustest.Try{Action: action.VMPresent.Action(), Target: name, Parent: "kvm01", With: with, Timeout: patience}
}

func succeeded(t *testing.T, result api.Result) api.Result {
	t.Helper()
	require.Equal(t, api.Succeeded, result.Status, result.Message)
	return result
}

func awaitSSH(t *testing.T, port int) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		require.NoError(c, err)
		defer conn.Close()
		banner, _ := io.ReadAll(io.LimitReader(conn, 8))
		assert.Equal(c, "SSH-2.0-", string(banner))
	}, patience, poll)
}

func get(t *testing.T, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func TestAGuestBootsFromItsOverlay(t *testing.T) {
	s := start(t)
	s.serve()
	try := vm("ctl01.example", map[string]any{
		"memory": "128MiB", "image": s.ImageURL, "nics": []any{map[string]any{"bridge": "br0"}},
		"disks":      []any{map[string]any{"size": "1GiB"}, map[string]any{"name": "data", "size": "100GiB"}},
		"cloud_init": map[string]any{"user_data": "#!/bin/sh\r\ntrue\r\n", "network_config": map[string]any{"version": 2}},
		"minion":     map[string]any{"master": []string{"cfg01"}},
	})
	assert.True(t, succeeded(t, s.Do(try)).Changed)
	assert.Equal(t, api.Fact{State: "running", Parent: "kvm01"}, s.Fact(api.NounVM, api.WhatUp, try.Target))
	awaitSSH(t, s.SSHPort(try.Target))

	seed := s.SeedURL(try.Target)
	assert.Contains(t, get(t, seed+"meta-data"), `"local-hostname": "ctl01.example"`)
	assert.Equal(t, "#!/bin/sh\ntrue\n", get(t, seed+"user-data"))
	assert.JSONEq(t, `{"version": 2}`, get(t, seed+"network-config"))
	assert.Contains(t, get(t, seed+"vendor-data"), `"master": "cfg01"`)

	assert.Equal(t, api.Result{Status: api.Succeeded, Message: "running on kvm01"}, s.Do(try))
	assert.Equal(t, map[string]virtlab.Count{try.Target: once}, s.Counts())
}

func TestManyAtOnceAndARestartOfLibvirtd(t *testing.T) {
	s := start(t)
	s.serve()
	tries, counts := []*bustest.Opened{}, map[string]virtlab.Count{}
	for i := range 10 {
		name, with := fmt.Sprintf("vm%02d", i), map[string]any{"memory": "16MiB"}
		if i%3 == 1 {
			with["image"] = s.ImageURL
		}
		tries, counts[name] = append(tries, s.Open(vm(name, with))), once
	}
	for _, try := range tries {
		succeeded(t, try.Result())
	}
	assert.Equal(t, counts, s.Counts())

	s.Restart()
	s.PowerOff("vm00")
	assert.Equal(t, "running", s.Fact(api.NounVM, api.WhatDown, "vm00").Previous)
	again := succeeded(t, s.Do(vm("vm00", map[string]any{"memory": "16MiB"})))
	assert.Equal(t, map[string]any{"state": "running"}, again.Changes)
	assert.Equal(t, virtlab.Count{Defined: 1, Started: 2}, s.Counts()["vm00"])

	later := succeeded(t, s.Do(vm("later", map[string]any{"memory": "16MiB", "image": s.ImageURL})))
	assert.NotContains(t, later.Changes, "image", "the new daemon still knows that the image is whole")
}

func TestBrokenUploadsEndInOneWholeImage(t *testing.T) {
	s := start(t)
	image := read(t, s.Image)
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(image)))
		if requests.Add(1) > 2 {
			_, _ = w.Write(image)
			return
		}
		_, _ = w.Write(image[:len(image)/2])
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	uploads := func() (paths []string) {
		paths, _ = filepath.Glob(s.VolumePath("muster-image.*.??????????"))
		return paths
	}
	awaitPart := func(n int) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.Len(c, uploads(), n)
			for _, path := range uploads() {
				part, err := os.Stat(path)
				require.NoError(c, err)
				assert.Positive(c, part.Size())
			}
		}, patience, poll)
	}

	stop := s.serve()
	try := s.Open(vm("ctl01", map[string]any{"memory": "16MiB", "image": server.URL}))
	awaitPart(1)
	stop()
	s.serve()
	awaitPart(2)
	s.Restart()

	succeeded(t, try.Result())
	require.Len(t, uploads(), 1)
	assert.True(t, bytes.Equal(image, read(t, uploads()[0])), "the image is whole")
	assert.Equal(t, map[string]virtlab.Count{"ctl01": once}, s.Counts())

	require.NoError(t, os.Remove(uploads()[0]))
	other := succeeded(t, s.Do(vm("ctl02", map[string]any{"memory": "16MiB", "image": server.URL})))
	assert.Contains(t, other.Changes, "image", "an image that was removed behind libvirt's back is fetched again")
}

func TestAFailureIsInLibvirtsWords(t *testing.T) {
	s := start(t)
	s.serve()
	result := s.Do(vm("ctl01", map[string]any{"memory": "16MiB", "nics": []any{map[string]any{"bridge": "br-none"}}}))
	assert.Equal(t, "start_failed", result.Reason)
	assert.Contains(t, result.Message, "'br-none': No such device")
}

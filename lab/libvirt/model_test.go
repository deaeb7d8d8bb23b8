package libvirt_test

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/muster-fleet/muster/services"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/libvirt"
	"github.com/muster-fleet/muster/internal/model/modelplan"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/pkg/plan"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
	vmspec "github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// neverStarts is a connection that defines domains but refuses to start them. The model's VMs are too large for the
// lab.
type neverStarts struct{ hypervisor.Conn }

func (neverStarts) Start(context.Context, string) error {
	return &hypervisor.Refusal{Message: "not here"}
}

// anyURL is an http.RoundTripper that serves the same image for every URL, in place of the model's image servers.
type anyURL []byte

func (image anyURL) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(image))}, nil
}

// muster asks libvirtd to validate each definition against its schema, so a domain that gets defined is valid.
func TestTheVMsOfARealModelPassLibvirtsSchema(t *testing.T) {
	t.Parallel()
	generated, err := modelplan.Generate(labtest.Sample(t, "reclass", "opnfv-baremetal"))
	require.NoError(t, err)
	p, err := plan.Parse(services.Catalog(), "plan.yaml", generated.Plan)
	require.NoError(t, err)
	stage := p.Stages[slices.IndexFunc(p.Stages, func(s plan.Stage) bool { return s.Action == vmspec.Present.Name })]
	require.Len(t, stage.Targets, 14)

	s := start(t)
	conn, err := dialer(t, s.URI, waitTimeout)(t.Context(), kvm01)
	require.NoError(t, err)
	defer conn.Close()
	invalid := hypervisor.Domain{Name: "x", CPUs: 1, MemoryMiB: 16, Machine: "no such"}
	require.ErrorContains(t, conn.Define(t.Context(), invalid), "failed to validate against schema")

	dial := dialer(t, s.URI, libvirt.DefaultTimeout)
	s.serve(kvmprovisioner.Config{
		HTTPClient: &http.Client{Transport: anyURL(bootDisk(halt))},
		Dial: func(ctx context.Context, host hypervisor.Host) (hypervisor.Conn, error) {
			conn, err := dial(ctx, host)
			return neverStarts{conn}, err
		},
	})
	tries := map[string]*bustest.Opened{}
	for _, i := range stage.Targets {
		target, params := p.Targets[i], with{"check_fit": false}
		raw := maps.Clone(stage.With)
		maps.Copy(raw, target.With[stage.Name])
		for key, value := range raw {
			params[key] = value
		}
		params["minion"] = with{} // the model's value has references that only the reclass service can resolve
		tries[target.Name] = s.Open(try(vmspec.Present.Action(), target.Name, params))
	}

	type size struct{ cpus, memoryMiB, diskMiB uint }
	sizes := map[string]size{
		"ctl": {6, 8192, 50000}, "dbs": {6, 8192, 100000}, "msg": {6, 8192, 50000},
		"mdb": {4, 4096, 300000}, "prx": {4, 4096, 50000},
	}
	for name, opened := range tries {
		require.Equal(t, "kvm01: not here", opened.Result().Message)
		domain, err := s.Definition(name)
		require.NoError(t, err)
		disk, err := conn.Volume(t.Context(), s.Pool, filepath.Base(domain.Devices.Disks[0].Source.File.File))
		require.NoError(t, err)
		assert.Equal(t, sizes[name[:3]], size{domain.VCPU.Value, domain.Memory.Value >> 10, uint(disk.Capacity >> 20)}, name)
		var bridges []string
		for _, nic := range domain.Devices.Interfaces {
			bridges = append(bridges, nic.Source.Bridge.Bridge)
		}
		assert.Equal(t, []string{"br-mgmt", "br-ctl"}, bridges, name)
	}
}

package soak_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/bus"
)

const machines = 8

var serviceNames = []string{
	"coordinator", "maas-watcher", "kvm-provisioner", "salt-bridge", "kube-watcher", "port-prober", "reclass", "dashboard",
}

// site is NATS, the backends and the services. Each service has its own process, so that any growth can be traced to
// it.
type site struct {
	t         *testing.T
	dir       string // holds the programs, the model, a secret and the plans
	env       []string
	js        jetstream.JetStream
	maas      *maassim.MAAS
	salt      *saltsim.Master
	libvirt   *virtlab.Lab
	services  []service
	dashboard string
	// openPort sends a banner, and nothing listens on closedPort.
	openPort, closedPort int
}

type service struct {
	*labtest.Process
	name, metrics string
}

func startSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir(), closedPort: labtest.FreePort(t), dashboard: loopback(t)}
	nats := musterlab.StartNATS(t, 1)
	s.env = musterlab.NewShell(t, "NATS_URL="+nats.URL).Env
	s.copyPrograms()
	conn, err := bus.Connect(nats.URL, "soak")
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	s.js, err = jetstream.New(conn)
	require.NoError(t, err)

	// /metrics shows the live heap only through the garbage collector's target size. At the default GOGC that target is
	// never below 4 MiB, so the services run with a lower GOGC.
	settings := append(s.startBackends(), fmt.Sprint("GOGC=", gogc), "MUSTER_RETAIN=1m",
		"MUSTER_DASHBOARD_LISTEN="+s.dashboard, "MUSTER_DASHBOARD_PASSWORD=sesame")
	for _, name := range serviceNames {
		cmd, metrics := s.command("muster-"+name), loopback(t)
		cmd.Env = slices.Concat(cmd.Env, settings, []string{"MUSTER_METRICS=" + metrics})
		s.services = append(s.services, service{labtest.Start(t, cmd), name, metrics})
	}
	for _, service := range s.services {
		if service.name != "dashboard" {
			service.Await(t, `"active"`)
		}
	}
	return s
}

func loopback(t *testing.T) string { return fmt.Sprint("127.0.0.1:", labtest.FreePort(t)) }

// copyPrograms copies muster's executables, so that the checkout can be rebuilt while the soak runs.
func (s *site) copyPrograms() {
	programs, err := filepath.Glob(filepath.Join(labtest.Root(), "bin", "muster*"))
	require.NoError(s.t, err)
	out, err := exec.Command("cp", append(programs, s.dir)...).CombinedOutput()
	require.NoError(s.t, err, "%s", out)
}

func (s *site) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.dir, program), args...)
	cmd.Env, cmd.Dir = s.env, s.dir
	return cmd
}

// startBackends starts the backends, and returns muster's settings for them as environment variables.
func (s *site) startBackends() []string {
	var err error
	s.salt, err = saltsim.New(saltsim.Config{AutoAccept: true, Register: time.Second / 3, State: time.Second / 2})
	require.NoError(s.t, err)
	s.t.Cleanup(s.salt.Close)
	s.maas, err = maassim.New(maassim.Config{Commission: time.Second, Deploy: time.Second, OnDeployed: s.salt.Boot})
	require.NoError(s.t, err)
	s.t.Cleanup(s.maas.Close)
	for i := range machines {
		require.NoError(s.t, s.maas.Add(maassim.Machine{Name: machine(i), Status: maas.Ready, Pool: "metal"}))
	}
	require.NoError(s.t, s.maas.Add(maassim.Machine{Name: "dead.lab", Status: maas.Ready}))
	s.maas.Inject("dead.lab", maassim.HangDeploying, maassim.Always)
	s.salt.Add("dead.lab")
	s.salt.Inject("dead.lab", saltsim.DoesNotAnswer, saltsim.Always)

	s.libvirt = virtlab.Start(s.t)
	s.serveBanner()
	model := filepath.Join(s.dir, "model")
	require.NoError(s.t, os.CopyFS(model, os.DirFS(filepath.Join(labtest.Root(), "examples", "model"))))
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, "token"), []byte("only-for-the-soak"), 0o600))
	return []string{
		"MUSTER_MAAS_URL=" + s.maas.URL, "MUSTER_MAAS_API_KEY=" + s.maas.APIKey,
		"MUSTER_MAAS_EVENTS_INTERVAL=1s", "MUSTER_MAAS_LIST_INTERVAL=1m",
		"MUSTER_SALT_URL=" + s.salt.URL, "MUSTER_SALT_USERNAME=" + s.salt.Username, "MUSTER_SALT_PASSWORD=" + s.salt.Password,
		"MUSTER_SALT_EAUTH=" + s.salt.EAuth,
		"MUSTER_LIBVIRT_URI=" + s.libvirt.URI, "MUSTER_LIBVIRT_POOL=" + s.libvirt.Pool,
		"KUBECONFIG=" + kubelab.Start(s.t).Tenant(s.t, "*").Kubeconfig,
		"MUSTER_MODEL=" + model, "MUSTER_ALLOW_MODEL=*", "MUSTER_SECRETS=" + s.dir, "MUSTER_ALLOW_SECRETS=token",
	}
}

func machine(i int) string { return fmt.Sprintf("cmp%d.lab", i%machines) }

func (s *site) serveBanner() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { listener.Close() })
	s.openPort = listener.Addr().(*net.TCPAddr).Port
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "SSH-2.0-soak\r\n") // the prober may have hung up
			conn.Close()
		}
	}()
}

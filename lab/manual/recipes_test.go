package manual_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/maas"
	"github.com/muster-fleet/muster/internal/backend/maas/maassim"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/manual"
	"github.com/muster-fleet/muster/lab/sshlab"
)

// Every command of every recipe runs as the page has it. Like a reader, each test first puts its own hosts into its copy of
// the example. It also breaks one host, and repairs that host before the page's retry.
func TestRecipes(t *testing.T) {
	t.Parallel()
	labtest.RequireIsolation(t)
	recipes := map[string]func(t *testing.T, page string){
		"patch-and-reboot.md": patchAndReboot, "kubernetes-nodes.md": kubernetesNodes, "site-from-model.md": siteFromModel,
		"add-a-rack.md": addARack, "replace-a-vm.md": replaceAVM, "tear-down.md": tearDown, "ci.md": runFromCI,
	}
	pages, err := os.ReadDir(labtest.Root() + "/docs/recipes")
	require.NoError(t, err)
	require.Len(t, pages, len(recipes), "each recipe needs a test")

	var all sync.WaitGroup // the recipes mostly wait, so more may run at once than t.Parallel allows
	for name, follow := range recipes {
		all.Go(func() { t.Run(name, func(t *testing.T) { follow(t, "docs/recipes/"+name) }) })
	}
	all.Wait()
}

func patchAndReboot(t *testing.T, page string) {
	lab := sshlab.New(t)
	balancer := lab.AddHost("lb01.dc1.example")
	installCommand(t, balancer, "socat", `read -r line
case $line in "show stat") echo "web,$SERVER,0,0,0" ;; *) echo "$line" >>/var/log/haproxy ;; esac`)
	web01, web05, web09 := debianHost(t, lab, "web01"), debianHost(t, lab, "web05"), debianHost(t, lab, "web09")
	web05.Write(diskIsFull, "")

	r := manual.Open(t, page, "MUSTER_SSH_CONFIG="+lab.Config)
	r.FollowUntil("muster run")
	editExample(t, r, "patch-ssh/plan.yaml",
		`"web[01:04].dc1.example"`, web01.Name+", address: "+web01.Address,
		`"web[05:08].dc1.example"`, web05.Name+", address: "+web05.Address,
		`"web[09:12].dc1.example"`, web09.Name+", address: "+web09.Address,
		`:8080/healthz", for: 30s`, sshlab.HealthPath+`"`)
	r.FollowUntil("muster retry")
	assert.Contains(t, balancer.Read("/var/log/haproxy"), "web/web05 state drain")
	assert.NotContains(t, balancer.Read("/var/log/haproxy"), "web/web05 state ready")

	require.NoError(t, os.Remove(web05.Path(diskIsFull)))
	r.Follow()
	assert.Equal(t, 3, strings.Count(balancer.Read("/var/log/haproxy"), "state ready"))
	for _, host := range []*sshlab.Host{web01, web05, web09} {
		assert.Equal(t, 2, lab.Count(host.Name, sshlab.Boot), host.Name)
	}
}

// The API server is real. The test posts the nodes' statuses in place of kubelets.
func kubernetesNodes(t *testing.T, page string) {
	lab, cluster := sshlab.New(t), kubelab.Start(t).Tenant(t, "*")
	nodes := map[string]*sshlab.Host{}
	for _, name := range []string{"cmp01", "cmp04", "cmp05"} {
		nodes[name] = debianHost(t, lab, name)
		cluster.Create("/api/v1/nodes", "metadata: {name: %s}", name)
	}
	keepDoing(t, func() {
		for name, host := range nodes {
			bootID, _ := os.ReadFile(host.Path("/run/boot_id")) // missing for a moment during a reboot
			cluster.Patch("/api/v1/nodes/"+name+"/status",
				`status: {nodeInfo: {bootID: %q}, conditions: [{type: Ready, status: "True", lastHeartbeatTime: %q}]}`,
				strings.TrimSpace(string(bootID)), time.Now().UTC().Format(time.RFC3339))
		}
	})
	cordoned := func(name string) bool {
		spec, _ := cluster.Get("/api/v1/nodes/" + name).Object["spec"].(map[string]any)
		return spec["unschedulable"] == true
	}
	nodes["cmp04"].Write(diskIsFull, "")

	r := manual.Open(t, page, "MUSTER_SSH_CONFIG="+lab.Config, "KUBECONFIG="+cluster.Kubeconfig)
	r.FollowUntil("muster run")
	editExample(t, r, "node-maintenance.yaml", "cmp[01:03]", "cmp01", "cmp[04:06]", "cmp[04:05]",
		`- {name: "cmp[07:09]`, "#", "short_name: true", "short_name: true, wait_sleep: 200ms")
	r.FollowUntil("muster retry")
	assert.True(t, cordoned("cmp04"))

	// Someone repairs the node and uncordons it, and a pod arrives. The page promises that the retry evicts that pod.
	require.NoError(t, os.Remove(nodes["cmp04"].Path(diskIsFull)))
	cluster.Patch("/api/v1/nodes/cmp04", "spec: {unschedulable: null}")
	cluster.Create("pods", `{
		metadata: {name: web, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: u1, controller: true}]},
		spec: {nodeName: cmp04, containers: [{name: a, image: a}], terminationGracePeriodSeconds: 0}}`)
	r.Follow()
	assert.Nil(t, cluster.Get("pods/web"))
	for name, host := range nodes {
		assert.False(t, cordoned(name), name)
		assert.Equal(t, 2, lab.Count(host.Name, sshlab.Boot), name)
	}
}

func siteFromModel(t *testing.T, page string) {
	site := startRecipeSite(t)
	site.bootMinions(t, modelVMs...)
	site.salt.Inject("dbs02.dc1.example", saltsim.RefreshFails, saltsim.Always) // the last stage, so that the retry is short

	r := manual.Open(t, page, site.env...)
	r.FollowUntil("muster doctor")
	editExample(t, r, "model/classes/site/vms.yml", "https://images.example.org/noble-with-salt-minion.img", site.imageURL,
		"cpu: 4, ram: 8192", "cpu: 1, ram: 64", "cpu: 2, ram: 4096", "cpu: 1, ram: 64", "br-mgmt", "br0")
	editExample(t, r, "model/classes/site/nodes.yml", "192.0.2.", "127.0.2.")
	editExample(t, r, "model/classes/site/common.yml", "192.0.2.", "127.0.2.")
	editExample(t, r, "model/classes/site/machines.yml", "198.51.100.", "127.0.3.")
	r.FollowUntil("muster retry")
	site.salt.Heal("dbs02.dc1.example")
	r.Follow()
	for _, vm := range modelVMs {
		assert.Equal(t, 1, site.libvirt.Counts()[vm].Started, vm)
	}
	assertStatus(t, site.maas, maas.Deployed, modelMachines...)
}

func addARack(t *testing.T, page string) {
	lab := sshlab.New(t)
	rack := lab.AddFleet("rack", 4)
	installCommand(t, rack, "cloud-init", "echo status: done")
	require.NoError(t, os.WriteFile(lab.KnownHosts, nil, 0o600))
	subnet := strings.TrimSuffix(rack.Address, "2")
	region, env := startRecipeMAAS(t, maassim.Config{
		Subnets: []maas.Subnet{{ID: 1, Name: "pxe", CIDR: subnet + "0/24", Gateway: subnet + "1"}},
	})
	region.Inject("cmp43", maassim.FailDeployment, 2) // the first try, and the automatic retry

	r := manual.Open(t, page, append(env, "MUSTER_SSH_CONFIG="+lab.Config, "MUSTER_SECRETS=secrets")...)
	r.Run("mkdir secrets && echo only-for-this-test >secrets/bmc")
	editExample(t, r, "rack/hosts.ini", "198.51.100.", "127.0.3.", "ubuntu", sshlab.User, "192.0.2.41", rack.Addresses[0],
		"192.0.2.42", rack.Addresses[1], "192.0.2.43", rack.Addresses[2], "192.0.2.44", rack.Addresses[3])
	r.Follow()
	assertStatus(t, region, maas.Deployed, "cmp41", "cmp42", "cmp43", "cmp44")
	assert.Equal(t, "4\n", r.Run("grep -c ssh-ed25519 "+lab.KnownHosts))
}

func replaceAVM(t *testing.T, page string) {
	const vm = "app01.dc1.example"
	site := startRecipeSite(t)
	service, err := net.Listen("tcp", "127.0.2.25:443")
	require.NoError(t, err)
	defer service.Close()

	r := manual.Open(t, page, site.env...)
	site.createVMs(r, vm, "kvm01.dc1.example")
	site.bootMinions(t, vm)
	site.salt.Inject(vm, saltsim.StateFails, saltsim.Always)
	editExample(t, r, "replace-vm.yaml", "https://images.dc1.example/noble.img", site.imageURL,
		"192.0.2.", "127.0.2.", "cpu: 2", "cpu: 1", "4GiB", "64MiB", "br-mgmt", "br0")
	r.FollowUntil("muster retry")
	site.salt.Heal(vm)
	r.Follow()
	assert.Equal(t, 2, site.libvirt.Counts()[vm].Started, "the old VM and one new VM")
}

func tearDown(t *testing.T, page string) {
	site := startRecipeSite(t)
	for _, name := range modelMachines {
		require.NoError(t, site.maas.Add(maassim.Machine{Name: name, Status: maas.Deployed}))
		site.addSilentMinion(name)
	}
	r := manual.Open(t, page, site.env...)
	site.createVMs(r, "ctl01.dc1.example", "kvm01.dc1.example", "ctl02.dc1.example", "kvm02.dc1.example")
	editExample(t, r, "tear-down.yaml", "192.0.2.", "127.0.2.")
	r.FollowUntil("muster run examples/tear-down.yaml --id")

	site.libvirt.Define(`<domain type="qemu"><name>dbs01.dc1.example</name>
		<memory unit="MiB">64</memory><os><type>hvm</type></os></domain>`)
	r.FollowUntil("muster retry")
	assert.Contains(t, r.Run("muster status down-1 --json"), "not_made_by_muster")
	assertStatus(t, site.maas, maas.Deployed, modelMachines...)

	editExample(t, r, "tear-down.yaml", "vm.absent, targets: vms", "vm.absent, targets: vms, with: {force: true}")
	r.Follow()
	assertStatus(t, site.maas, maas.Ready, modelMachines...)
	for _, vm := range modelVMs {
		_, err := site.libvirt.Definition(vm)
		assert.ErrorIs(t, err, os.ErrNotExist, vm)
	}
}

func runFromCI(t *testing.T, page string) {
	service, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer service.Close()

	r := manual.Open(t, page, "BUILD_NUMBER=7")
	r.Run(fmt.Sprintf(`echo '{targets: {all: [{name: web1, address: 127.0.0.1}]},
		stages: [{name: up, action: port.wait, targets: all, with: {port: %d}}]}' | tr -d '\t' >site.yaml`,
		service.Addr().(*net.TCPAddr).Port))
	r.Run(fmt.Sprintf("muster up --listen 127.0.0.1:%d &", labtest.FreePort(t)))
	r.Run(`until env=$(muster env --user ci) && eval "$env" && muster runs; do sleep 0.2; done`)
	r.Follow()
	assert.Contains(t, r.Run("cat muster.xml"), `name="web1"`)
	assert.Contains(t, r.Run("cat check.md"), "port.wait")
}

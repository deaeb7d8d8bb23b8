package action

import (
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/muster-fleet/muster/pkg/api"
)

// VMPresent makes the target a running libvirt domain on its parent.
var VMPresent = Spec[VMPresentParams]{
	Name: "vm.present", Service: kvmProvisioner, Effect: Changes, Timeout: 10 * time.Minute, NeedsParent: true,
	Defaults: VMPresentParams{CPU: 1},
}

// VMPresentParams are the parameters of vm.present. Only Memory is required.
type VMPresentParams struct {
	CPU    int  `json:"cpu"`
	Memory Size `json:"memory"`
	// Image is the http or https URL of a qcow2 or raw disk image. Without one, the first disk is blank.
	Image string `json:"image"`
	// Disks become vda, vdb and so on. The first starts as a copy of Image. The default is one disk, named system.
	Disks []VMDisk `json:"disks"`
	// NICs are in the order in which the guest sees them. The default is one on libvirt's network "default";
	// an empty list gives none.
	NICs      []VMNIC      `json:"nics"`
	CloudInit *VMCloudInit `json:"cloud_init"`
	Minion    *VMMinion    `json:"minion"`
}

// VMDisk is a thinly provisioned disk.
type VMDisk struct {
	// Name is part of the volume's name. It defaults to system for the first disk, and is required for the others.
	Name string `json:"name"`
	// Size may be left out for the first disk, which then has 8GiB, or the image's size if that is more.
	Size Size `json:"size"`
}

// VMNIC is a network interface on either a bridge of the hypervisor or a libvirt network.
type VMNIC struct {
	Bridge  string `json:"bridge"`
	Network string `json:"network"`
	// Model defaults to virtio.
	Model string `json:"model"`
	// MAC defaults to one derived from the VM's name and the NIC's position.
	MAC string `json:"mac"`
}

// VMCloudInit is what cloud-init finds at the first boot. Each field is text, a map, or a reference to a secret.
type VMCloudInit struct {
	// UserData is passed on as it is if it is text, and as #cloud-config if it is a map.
	UserData any `json:"user_data"`
	// NetworkConfig is in cloud-init's own format, version 1 or 2.
	NetworkConfig any `json:"network_config"`
}

// VMMinion has cloud-init configure a Salt minion.
type VMMinion struct {
	// ID defaults to the target's name.
	ID string `json:"id"`
	// Master is one master or several. Left out, the minion looks for the host "salt".
	Master []string `json:"master"`
}

const (
	maxVMCPUs  = 1024
	maxVMDisks = 16
	maxVMNICs  = 16
)

var (
	vmDiskName   = regexp.MustCompile(`^[A-Za-z0-9_-]{1,32}$`)
	vmDeviceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,63}$`)
)

// Validate checks the parameters, and fills in the default disk and NIC, the first disk's name and the NICs' models.
func (p *VMPresentParams) Validate() error {
	if p.CPU < 1 || p.CPU > maxVMCPUs {
		return badKey("cpu", "needs a number from 1 to %d", maxVMCPUs)
	}
	if p.Memory < MiB {
		return badKey("memory", "needs a size of at least 1MiB, such as 4GiB")
	}
	for _, check := range []func() error{p.checkImage, p.checkDisks, p.checkNICs, p.checkSeed} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// checkImage never quotes the URL, which may hold a password.
func (p *VMPresentParams) checkImage() error {
	if p.Image == "" {
		return nil
	}
	u, err := url.Parse(p.Image)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return badKey("image", "needs an http:// or https:// URL")
	}
	if u.User != nil {
		return badKey("image", "the URL may not hold a user or password, since plans are stored on the bus")
	}
	return nil
}

func (p *VMPresentParams) checkDisks() error {
	if len(p.Disks) > maxVMDisks {
		return badKey("disks", "at most %d are allowed", maxVMDisks)
	}
	if len(p.Disks) == 0 {
		p.Disks = []VMDisk{{}}
	}
	if p.Disks[0].Name == "" {
		p.Disks[0].Name = "system"
	}
	seen := map[string]bool{}
	for i, disk := range p.Disks {
		switch {
		case !vmDiskName.MatchString(disk.Name):
			return badKey("disks", "disk %d needs a name of 1 to 32 letters, digits, - or _", i+1)
		case seen[disk.Name]:
			return badKey("disks", "two disks are named %s", disk.Name)
		case disk.Size < MiB && (i > 0 || disk.Size > 0):
			return badKey("disks", "disk %s needs a size of at least 1MiB, such as 100GiB", disk.Name)
		}
		seen[disk.Name] = true
	}
	return nil
}

func (p *VMPresentParams) checkNICs() error {
	if len(p.NICs) > maxVMNICs {
		return badKey("nics", "at most %d are allowed", maxVMNICs)
	}
	if p.NICs == nil {
		p.NICs = []VMNIC{{Network: "default"}}
	}
	seen := map[string]bool{}
	for i := range p.NICs {
		nic := &p.NICs[i]
		if (nic.Bridge == "") == (nic.Network == "") {
			return badKey("nics", "NIC %d needs either a bridge or a network", i+1)
		}
		if nic.Model == "" {
			nic.Model = "virtio"
		}
		for _, name := range []string{nic.Bridge + nic.Network, nic.Model} {
			if !vmDeviceName.MatchString(name) {
				return badKey("nics", "NIC %d: %.80q must be 1 to 64 letters, digits or any of - _ . :", i+1, name)
			}
		}
		if nic.MAC == "" {
			continue
		}
		mac, err := net.ParseMAC(nic.MAC)
		if err != nil || len(mac) != 6 || mac[0]&1 != 0 {
			return badKey("nics", "NIC %d: %.80q is not a unicast MAC address, such as 52:54:00:12:34:56", i+1, nic.MAC)
		}
		if nic.MAC = mac.String(); seen[nic.MAC] {
			return badKey("nics", "two NICs have the MAC address %s", nic.MAC)
		}
		seen[nic.MAC] = true
	}
	return nil
}

func (p *VMPresentParams) checkSeed() error {
	if c := p.CloudInit; c != nil && (!textOrMap(c.UserData) || !textOrMap(c.NetworkConfig)) {
		return badKey("cloud_init", "user_data and network_config must each be text or a map")
	}
	if p.Minion == nil {
		return nil
	}
	if p.Minion.ID != "" {
		if err := api.CheckName(p.Minion.ID); err != nil {
			return badKey("minion", "id: %v", err)
		}
	}
	for _, master := range p.Minion.Master {
		if strings.TrimSpace(master) == "" {
			return badKey("minion", "a master needs a name or an address")
		}
	}
	return nil
}

func textOrMap(v any) bool {
	switch v.(type) {
	case nil, string, map[string]any:
		return true
	}
	return false
}

var vmActions = []Action{VMPresent.Action()}

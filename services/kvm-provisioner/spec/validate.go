package spec

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"

	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	maxVMCPUs  = 1024
	maxVMDisks = 16
	maxVMNICs  = 16
)

var (
	vmDiskName   = regexp.MustCompile(`^[A-Za-z0-9_-]{1,32}$`)
	vmDeviceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,63}$`)
	vmLoaderPath = regexp.MustCompile(`^/usr/share/[A-Za-z0-9_./+-]+$`)
	vmFileName   = regexp.MustCompile(`^[\w~-]*[./][\w./-]+$`)
	vmChecksum   = regexp.MustCompile(`^(?:(?:sha256:)?([0-9a-f]{64})|(?:sha512:)?([0-9a-f]{128}))$`)
)

// Validate checks the parameters, fills in their defaults, and gives each choice and checksum one spelling.
func (p *PresentParams) Validate() error {
	if p.CPU < 1 || p.CPU > maxVMCPUs {
		return action.BadKey("cpu", "needs a number from 1 to %d", maxVMCPUs)
	}
	if p.Memory < action.MiB {
		return action.BadKey("memory", "needs a size of at least 1MiB, such as 4GiB")
	}
	if err := checkVMImage(p.Image, &p.Checksum); err != nil {
		return err
	}
	return cmp.Or(p.checkMachine(), p.checkDisks(), p.checkNICs(), p.checkCloudInit(), p.checkMinion(), p.checkAccept())
}

func (p *PresentParams) checkAccept() error {
	kinds := []string{AcceptHardware, AcceptImage, AcceptCloudInit, AcceptForeign, AcceptTwin}
	for i := range p.Accept {
		if p.Accept[i] == "" || !vmChoice(&p.Accept[i], kinds...) {
			return action.BadKey("accept", "%.80q is not one of %s", p.Accept[i], strings.Join(kinds, ", "))
		}
	}
	return nil
}

// checkVMImage never quotes the URL, which may hold a password.
func checkVMImage(image string, checksum *string) error {
	if image != "" {
		u, err := url.Parse(image)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
			return action.BadKey("image", "needs an http:// or https:// URL")
		}
		if u.User != nil {
			return action.BadKey("image", "the URL may not hold a user or password, since plans are stored on the bus")
		}
	}
	if *checksum == "" {
		return nil
	}
	switch sum := vmChecksum.FindStringSubmatch(strings.ToLower(strings.TrimSpace(*checksum))); {
	case image == "":
		return action.BadKey("checksum", "needs an image")
	case sum == nil:
		return action.BadKey("checksum", "needs sha256: and 64 hexadecimal digits, or sha512: and 128")
	case sum[1] != "":
		*checksum = "sha256:" + sum[1]
	default:
		*checksum = "sha512:" + sum[2]
	}
	return nil
}

// checkMachine keeps the two paths to where firmware and randomness are, since the guest gets to read them.
func (p *PresentParams) checkMachine() error {
	if _, err := cpuset.Parse(p.CPUSet); err != nil {
		return action.BadKey("cpuset", "%v", err)
	}
	switch {
	case !vmChoice(&p.Firmware, "bios", "efi"):
		return action.BadKey("firmware", "must be bios, or efi for UEFI")
	case p.Loader != "" && (!vmLoaderPath.MatchString(p.Loader) || path.Clean(p.Loader) != p.Loader):
		return action.BadKey("loader", "needs a file under /usr/share, such as /usr/share/OVMF/OVMF_CODE.fd")
	case p.Machine != "" && !vmDeviceName.MatchString(p.Machine):
		return action.BadKey("machine", "needs one of QEMU's machine types, such as q35")
	case !vmChoice(&p.CPUMode, "", "host-model", "host-passthrough", "maximum"):
		return action.BadKey("cpu_mode", "must be host-model, host-passthrough or maximum")
	case !vmChoice(&p.RNG.Backend, "/dev/urandom", "/dev/random", "/dev/hwrng"):
		return action.BadKey("rng", "the backend must be /dev/urandom, /dev/random or /dev/hwrng")
	case p.RNG.PeriodMS != 0 && p.RNG.Bytes == 0:
		return action.BadKey("rng", "period_ms needs bytes")
	case p.RNG.Bytes != 0:
		p.RNG.PeriodMS = cmp.Or(p.RNG.PeriodMS, 1000)
	}
	return nil
}

func (p *PresentParams) checkDisks() error {
	if len(p.Disks) > maxVMDisks {
		return action.BadKey("disks", "at most %d are allowed", maxVMDisks)
	}
	if len(p.Disks) == 0 {
		p.Disks = []Disk{{}}
	}
	first := &p.Disks[0]
	if first.Name = cmp.Or(first.Name, "system"); first.Image == "" {
		first.Image, first.Checksum = p.Image, cmp.Or(first.Checksum, p.Checksum)
	}
	seen := map[string]bool{}
	for i := range p.Disks {
		disk := &p.Disks[i]
		if !vmDiskName.MatchString(disk.Name) {
			return action.BadKey("disks", "disk %d needs a name of 1 to 32 letters, digits, - or _", i+1)
		}
		if seen[disk.Name] {
			return action.BadKey("disks", "two disks are named %s", disk.Name)
		}
		seen[disk.Name] = true
		if err := disk.check(i == 0); err != nil {
			return action.BadKey("disks", "disk %s: %v", disk.Name, err)
		}
	}
	return nil
}

func (d *Disk) check(first bool) error {
	switch {
	case d.Size < action.MiB && (d.Size > 0 || (!first && d.Image == "")):
		return errors.New("needs a size of at least 1MiB, such as 100GiB")
	case !vmChoice(&d.Format, "qcow2", "raw"):
		return errors.New("the format must be qcow2 or raw")
	case d.Format == "raw" && d.Image != "":
		return errors.New("only qcow2 can be an overlay of an image; leave the format out")
	case !vmChoice(&d.Bus, "virtio", "scsi", "sata", "ide"):
		return errors.New("the bus must be virtio, scsi, sata or ide")
	}
	return checkVMImage(d.Image, &d.Checksum)
}

func (p *PresentParams) checkNICs() error {
	if len(p.NICs) > maxVMNICs {
		return action.BadKey("nics", "at most %d are allowed", maxVMNICs)
	}
	if p.NICs == nil {
		p.NICs = []NIC{{Network: "default"}}
	}
	seen := map[string]bool{}
	for i := range p.NICs {
		nic := &p.NICs[i]
		if (nic.Bridge == "") == (nic.Network == "") {
			return action.BadKey("nics", "NIC %d needs either a bridge or a network", i+1)
		}
		if !vmChoice(&nic.VirtualPort, "", "openvswitch") {
			return action.BadKey("nics", "NIC %d: the only virtualport is openvswitch", i+1)
		}
		nic.Model = cmp.Or(nic.Model, "virtio")
		for _, name := range []string{nic.Bridge + nic.Network, nic.Model} {
			if !vmDeviceName.MatchString(name) {
				return action.BadKey("nics", "NIC %d: %.80q must be 1 to 64 letters, digits or any of - _ . :", i+1, name)
			}
		}
		if nic.MAC == "" {
			continue
		}
		mac, err := net.ParseMAC(nic.MAC)
		if err != nil || len(mac) != 6 || mac[0]&1 != 0 {
			return action.BadKey("nics", "NIC %d: %.80q is not a unicast MAC address, such as 52:54:00:12:34:56", i+1, nic.MAC)
		}
		if nic.MAC = mac.String(); seen[nic.MAC] {
			return action.BadKey("nics", "two NICs have the MAC address %s", nic.MAC)
		}
		seen[nic.MAC] = true
	}
	return nil
}

func (p *PresentParams) checkCloudInit() error {
	c := p.CloudInit
	if c == nil {
		return nil
	}
	if c.Datasource == "" && c.NetworkData != nil {
		c.Datasource = "configdrive"
	}
	switch {
	case !textOrMap(c.UserData) || !textOrMap(c.NetworkConfig) || !textOrMap(c.NetworkData):
		return action.BadKey("cloud_init", "user_data, network_config and network_data must each be text or a map")
	case isFileName(c.UserData) || isFileName(c.NetworkConfig) || isFileName(c.NetworkData):
		return action.BadKey("cloud_init", "a file's name would reach the guest in place of its text; write {file: PATH}")
	case !vmChoice(&c.Datasource, "nocloud", "configdrive"):
		return action.BadKey("cloud_init", "the datasource must be nocloud or configdrive")
	case c.Datasource == "nocloud" && c.NetworkData != nil, c.Datasource == "configdrive" && c.NetworkConfig != nil:
		return action.BadKey("cloud_init", "network_config goes with the datasource nocloud, and network_data with configdrive")
	}
	return nil
}

func (p *PresentParams) checkMinion() error {
	if p.Minion == nil {
		return nil
	}
	if p.Minion.ID != "" {
		if err := api.CheckName(p.Minion.ID); err != nil {
			return action.BadKey("minion", "id: %v", err)
		}
	}
	ref, isReference := action.AsReference(p.Minion.Config)
	if _, isMap := p.Minion.Config.(map[string]any); p.Minion.Config != nil && (!isMap || (isReference && ref.Model == "")) {
		return action.BadKey("minion", "config must be a map of the minion's settings, or a {model: ...} that is one")
	}
	for _, master := range p.Minion.Master {
		if strings.TrimSpace(master) == "" {
			return action.BadKey("minion", "a master needs a name or an address")
		}
	}
	return nil
}

func isFileName(v any) bool {
	text, _ := v.(string)
	return vmFileName.MatchString(text)
}

func textOrMap(v any) bool {
	switch v.(type) {
	case nil, string, map[string]any:
		return true
	}
	return false
}

// Needs returns the images that the allow list must permit.
func (p *PresentParams) Needs() map[string][]string {
	var images []string
	for _, disk := range p.Disks {
		if disk.Image != "" {
			images = append(images, disk.Image)
		}
	}
	return map[string][]string{"images": images}
}

package spec

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/muster-fleet/muster/internal/text/cpuset"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	maxCPUs  = 1024
	maxDisks = 16
	maxNICs  = 16
)

var (
	diskNamePattern   = regexp.MustCompile(`^[A-Za-z0-9_-]{1,32}$`)
	deviceNamePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,63}$`)
	loaderPattern     = regexp.MustCompile(`^/usr/share/[A-Za-z0-9_./+-]+$`)
	fileNamePattern   = regexp.MustCompile(`^[\w~-]*[./][\w./-]+$`)
	checksumPattern   = regexp.MustCompile(`^(?:(?:sha256:)?([0-9a-f]{64})|(?:sha512:)?([0-9a-f]{128}))$`)
)

// Validate checks the parameters and fills in their defaults. It also converts choices, checksums and MAC addresses to
// their canonical form.
func (p *PresentParams) Validate() error {
	if p.CPU < 1 || p.CPU > maxCPUs {
		return action.BadKey("cpu", "needs a number from 1 to %d", maxCPUs)
	}
	if p.Memory < action.MiB {
		return action.BadKey("memory", "needs a size of at least 1MiB, such as 4GiB")
	}
	if err := checkImage(p.Image, &p.Checksum); err != nil {
		return err
	}
	return cmp.Or(p.checkMachine(), p.checkDisks(), p.checkNICs(), p.checkCloudInit(), p.checkMinion(), p.checkHostKey(),
		p.checkAccept())
}

func (p *PresentParams) checkAccept() error {
	kinds := []string{AcceptHardware, AcceptImage, AcceptCloudInit, AcceptForeign, AcceptTwin}
	for i := range p.Accept {
		if p.Accept[i] == "" || !normalizeChoice(&p.Accept[i], kinds...) {
			return action.BadKey("accept", "%.80q is not one of %s", p.Accept[i], strings.Join(kinds, ", "))
		}
	}
	return nil
}

// checkImage validates an image's URL, and normalizes its checksum. Its errors never quote the URL, which may contain a
// password.
func checkImage(image string, checksum *string) error {
	if image != "" {
		u, err := url.Parse(image)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
			return action.BadKey("image", "needs an http:// or https:// URL")
		}
		if u.User != nil {
			return action.BadKey("image", "the URL may not contain a user name or password, because plans are stored in NATS")
		}
	}
	if *checksum == "" {
		return nil
	}
	switch sum := checksumPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(*checksum))); {
	case image == "":
		return action.BadKey("checksum", "is set, but there is no image to check")
	case sum == nil:
		return action.BadKey("checksum", "must be sha256: followed by 64 hexadecimal digits, or sha512: followed by 128")
	case sum[1] != "":
		*checksum = "sha256:" + sum[1]
	default:
		*checksum = "sha512:" + sum[2]
	}
	return nil
}

// checkMachine validates the virtual hardware. The guest can read the files that Loader and RNG.Backend name, so both
// are restricted to safe locations on the hypervisor.
func (p *PresentParams) checkMachine() error {
	if _, err := cpuset.Parse(p.CPUSet); err != nil {
		return action.BadKey("cpuset", "%v", err)
	}
	switch {
	case !normalizeChoice(&p.Firmware, "bios", "efi"):
		return action.BadKey("firmware", "must be bios, or efi for UEFI")
	case p.Loader != "" && (!loaderPattern.MatchString(p.Loader) || path.Clean(p.Loader) != p.Loader):
		return action.BadKey("loader", "needs a file under /usr/share, such as /usr/share/OVMF/OVMF_CODE.fd")
	case p.Machine != "" && !deviceNamePattern.MatchString(p.Machine):
		return action.BadKey("machine", "needs one of QEMU's machine types, such as q35")
	case !normalizeChoice(&p.CPUMode, "", "host-model", "host-passthrough", "maximum"):
		return action.BadKey("cpu_mode", "must be host-model, host-passthrough or maximum")
	case !normalizeChoice(&p.RNG.Backend, "/dev/urandom", "/dev/random", "/dev/hwrng"):
		return action.BadKey("rng", "the backend must be /dev/urandom, /dev/random or /dev/hwrng")
	case p.RNG.PeriodMS != 0 && p.RNG.Bytes == 0:
		return action.BadKey("rng", "period_ms is set without bytes; set bytes too, or remove period_ms")
	case p.RNG.Bytes != 0:
		p.RNG.PeriodMS = cmp.Or(p.RNG.PeriodMS, 1000)
	}
	return nil
}

func (p *PresentParams) checkDisks() error {
	if len(p.Disks) > maxDisks {
		return action.BadKey("disks", "a VM may have at most %d disks", maxDisks)
	}
	if len(p.Disks) == 0 {
		p.Disks = []Disk{{}}
	}
	first := &p.Disks[0]
	first.Name = cmp.Or(first.Name, "system")
	if first.Image == "" {
		first.Image, first.Checksum = p.Image, cmp.Or(first.Checksum, p.Checksum)
	}
	seen := map[string]bool{}
	for i := range p.Disks {
		disk := &p.Disks[i]
		if !diskNamePattern.MatchString(disk.Name) {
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
	case !normalizeChoice(&d.Format, "qcow2", "raw"):
		return errors.New("the format must be qcow2 or raw")
	case d.Format == "raw" && d.Image != "":
		return errors.New("a disk with an image must have the format qcow2; remove format: raw")
	case !normalizeChoice(&d.Bus, "virtio", "scsi", "sata", "ide"):
		return errors.New("the bus must be virtio, scsi, sata or ide")
	}
	return checkImage(d.Image, &d.Checksum)
}

func (p *PresentParams) checkNICs() error {
	if len(p.NICs) > maxNICs {
		return action.BadKey("nics", "a VM may have at most %d NICs", maxNICs)
	}
	if p.NICs == nil {
		p.NICs = []NIC{{Network: "default"}}
	}
	if len(p.NICs) == 0 && p.LearnAddress != nil && *p.LearnAddress {
		return action.BadKey("learn_address", "needs a VM with a NIC")
	}
	seen := map[string]bool{}
	for i := range p.NICs {
		nic := &p.NICs[i]
		if (nic.Bridge == "") == (nic.Network == "") {
			return action.BadKey("nics", "NIC %d needs either a bridge or a network", i+1)
		}
		if !normalizeChoice(&nic.VirtualPort, "", "openvswitch") {
			return action.BadKey("nics", "NIC %d: virtualport must be openvswitch, or be left out", i+1)
		}
		nic.Model = cmp.Or(nic.Model, "virtio")
		for _, name := range []string{nic.Bridge + nic.Network, nic.Model} {
			if !deviceNamePattern.MatchString(name) {
				return action.BadKey("nics", "NIC %d: %.80q must be 1 to 64 letters, digits or any of - _ . :", i+1, name)
			}
		}
		if intended := nic.intendedModel(); intended != "" {
			return action.BadKey("nics", "NIC %d: QEMU has no model %q; did you mean %q?", i+1, nic.Model, intended)
		}
		if nic.MAC == "" {
			continue
		}
		mac, err := net.ParseMAC(nic.MAC)
		if err != nil || len(mac) != 6 || mac[0]&1 != 0 {
			return action.BadKey("nics", "NIC %d: %.80q is not a unicast MAC address, such as 52:54:00:12:34:56", i+1, nic.MAC)
		}
		nic.MAC = mac.String()
		if seen[nic.MAC] {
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
		return action.BadKey("cloud_init", "a value looks like a file name; to pass the file's content, write {file: PATH}")
	case !normalizeChoice(&c.Datasource, "nocloud", "configdrive"):
		return action.BadKey("cloud_init", "the datasource must be nocloud or configdrive")
	case c.Datasource == "nocloud" && c.NetworkData != nil, c.Datasource == "configdrive" && c.NetworkConfig != nil:
		return action.BadKey("cloud_init", "network_config needs the datasource nocloud, and network_data needs configdrive")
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
	_, isMap := p.Minion.Config.(map[string]any)
	if p.Minion.Config != nil && (!isMap || (isReference && ref.Model == "")) {
		return action.BadKey("minion", "config must be a map of the minion's settings, or a {model: ...} reference to a map")
	}
	for _, master := range p.Minion.Master {
		if strings.TrimSpace(master) == "" {
			return action.BadKey("minion", "master has an empty entry; give a host name or an address")
		}
	}
	if install := p.Minion.Install; install != nil {
		if err := install.check(); err != nil {
			return action.BadKey("minion", "install: %v", err)
		}
	}
	return nil
}

func isFileName(v any) bool {
	text, _ := v.(string)
	return fileNamePattern.MatchString(text)
}

func textOrMap(v any) bool {
	switch v.(type) {
	case nil, string, map[string]any:
		return true
	}
	return false
}

// Needs returns the image URLs that the allow list must permit.
func (p *PresentParams) Needs() map[string][]string {
	var images []string
	for _, disk := range p.Disks {
		if disk.Image != "" {
			images = append(images, disk.Image)
		}
	}
	return map[string][]string{"images": images}
}
